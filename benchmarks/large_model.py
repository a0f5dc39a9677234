"""Time and peak memory of `optimize --fuse --fp16` on an encoder of over 2 GB, with random weights.

    python -m benchmarks.large_model

Needs the `torch` extra, Linux, and about 10 GB of temporary disk space.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def export(path):
    from tests.support import encoders

    encoders.export(
        encoders.Encoder("sdpa", width=2048, heads=16, layers=12), str(path), dynamo=False, opset=14
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "large.onnx")
        exporter = multiprocessing.Process(target=export, args=[source])  # its memory is not ours
        exporter.start()
        exporter.join()
        flags = ["-o", Path(folder, "out.onnx"), "--fuse", "--fp16"]
        start = time.perf_counter()
        run = subprocess.Popen([sys.executable, "-m", "edgekit", "optimize", source, *flags])
        _, status, usage = os.wait4(run.pid, 0)
        seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{seconds:.0f} s, {busy:.0f} s of CPU, peak resident memory {usage.ru_maxrss * 1024 / 1e9:.1f} GB")
    sys.exit(os.waitstatus_to_exitcode(status))
