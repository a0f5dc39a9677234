"""Run a command, with its output on stderr, and print its wall time and peak memory as JSON.

A child's peak starts at the size of its parent, so the parent has to be this small process.
"""

import json
import subprocess
import sys
import time


def peak_mb() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e6


if __name__ == "__main__":
    start = time.perf_counter()
    code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    print(json.dumps({"seconds": time.perf_counter() - start, "peak_mb": peak_mb()}))
    sys.exit(code)
