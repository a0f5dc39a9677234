"""How the time and peak memory of `edgekit eval` grow with ten times the frames.

    python benchmarks/eval_growth.py BUNDLE IMAGES --frames 100 -- --task classify --html report.html

The images are repeated as needed. Exits with 1 if memory or time grows by more than it may.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from edgekit.data.images import SUFFIXES

STOPWATCH = Path(__file__).parent / "comparison" / "stopwatch.py"
FACTOR = 10
MOST_GROWTH = {"peak_mb": 1.2, "seconds": 1.2 * FACTOR}


def measure(bundle: Path, images: list[Path], count: int, flags: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        for number, image in enumerate(islice(cycle(images), count)):
            shutil.copyfile(image, Path(folder, f"{number}{image.suffix}"))
        command = [sys.executable, "-m", "edgekit", "eval", str(bundle), "--on", "sim", "--data", folder]
        done = subprocess.run([sys.executable, STOPWATCH, *command, *flags], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    figures: dict[str, float] = json.loads(done.stdout)
    print(f"{count:6} frames {figures['seconds']:8.1f} s {figures['peak_mb']:6.0f} MB", flush=True)
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--frames", type=int, default=100, help="in the smaller run")
    parser.add_argument("flags", nargs="*", help="for eval, after --")
    arguments = parser.parse_intermixed_args()
    images = sorted(path for path in arguments.images.rglob("*") if path.suffix.lower() in SUFFIXES)
    few, many = (
        measure(arguments.bundle, images, count, arguments.flags)
        for count in (arguments.frames, FACTOR * arguments.frames)
    )
    growth = {key: many[key] / few[key] for key in MOST_GROWTH}
    print(f"{growth['seconds']:.1f} times the time, {growth['peak_mb']:.2f} times the memory")
    return any(growth[key] > most for key, most in MOST_GROWTH.items())


if __name__ == "__main__":
    sys.exit(int(main()))
