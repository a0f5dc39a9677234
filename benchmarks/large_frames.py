"""Peak memory of each command, and the bundle's size, for a segmenter of 19 classes at 1024 by 2048.

    python benchmarks/large_frames.py [-- FLAGS FOR COMPILE]

Exits with 1 if a command takes over 2.5 GB, or the bundle over 100 MB.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

STOPWATCH = Path(__file__).resolve().parent / "comparison" / "stopwatch.py"
HEIGHT, WIDTH, HIDDEN, CLASSES = 1024, 2048, 16, 19
MOST_MEMORY_MB, MOST_BUNDLE_MB = 2500, 100
COMMANDS = (
    "compile net.onnx --calib calib --std 255 -o bundle",
    "eval bundle --data test --html plain.html",
    "eval bundle --data test --task segment --html task.html",
)


def write_project(folder: Path, frames: int) -> None:
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13]>
        net (float[1,3,{HEIGHT},{WIDTH}] image) => (float[1,{CLASSES},{HEIGHT},{WIDTH}] scores) {{
            edges = Conv<pads = [1, 1, 1, 1]>(image, first)
            features = Relu(edges)
            scores = Conv(features, second)
        }}""")
    for name, shape in {"first": (HIDDEN, 3, 3, 3), "second": (CLASSES, HIDDEN, 1, 1)}.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("f"), name)
        )
    onnx.save(model, folder / "net.onnx")
    for part in ("calib", "test"):
        (folder / part).mkdir()
        for number in range(frames):
            blobs = Image.fromarray(rng.integers(0, 256, (16, 32, 3), np.uint8))
            blobs.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(folder / part / f"{number}.jpg")


def peak_mb(folder: Path, words: list[str]) -> float:
    command = [sys.executable, STOPWATCH, sys.executable, "-m", "edgekit", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    figures: dict[str, float] = json.loads(done.stdout)
    print(f"{figures['seconds']:6.1f} s {figures['peak_mb']:6.0f} MB  {' '.join(words)}", flush=True)
    return figures["peak_mb"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--frames", type=int, default=8, help="for calibration, and as many for eval")
    parser.add_argument("flags", nargs="*", help="for compile, after --")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as name:
        write_project(folder := Path(name), arguments.frames)
        first, *others = map(str.split, COMMANDS)
        peaks = [peak_mb(folder, words) for words in (first + arguments.flags, *others)]
        size = sum(path.stat().st_size for path in (folder / "bundle").rglob("*")) / 1e6
    print(f"The bundle takes {size:.1f} MB.")
    return max(peaks) > MOST_MEMORY_MB or size > MOST_BUNDLE_MB


if __name__ == "__main__":
    sys.exit(int(main()))
