"""A double of TI's onnxruntime, for tests: its protocol, its files and its ways to fail.

`install` layers it over a stock onnxruntime. It has no arithmetic of its own; see `importing`.
"""

import json
import shlex
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from .deviations import Deviations
from .releases import RELEASES

FAULTS = {
    "crash": "the compile dies of a segmentation fault",
    "hang": "the compile starts a child, and neither ends",
    "no_memory_plan": "the compile succeeds, but net.bin cannot run on a board",
    "cpu_fallback": "every session falls back to the CPU without raising",
    "vx_error": "inference logs VX_ZONE_ERROR and returns zeros",
    "zeros": "inference returns zeros, and logs nothing",
    "silent_board": "inference never answers",
}
TOOLS = (
    "tidl_model_import_onnx.so",
    "libtidl_onnxrt_EP.so",
    "libvx_tidl_rt.so",
    "libvx_tidl_rt.so.1.0",
    "PC_dsp_test_dl_algo.out",
    "ti_cnnperfsim.out",
)
# Found first on the path, it steps aside for the real package and then patches that.
SHIM = """import sys
from pathlib import Path

site = Path(__file__).parent
path = sys.path[:]
sys.path[:] = [entry for entry in path if Path(entry) != site]
del sys.modules["onnxruntime"]
import onnxruntime

sys.path[:] = path
from ti_double.provider import patch

patch(onnxruntime, site.parent)
"""


@dataclass(frozen=True)
class Double:
    tools: Path
    python: Path
    record: Path  # one JSON event a line

    def sessions(self):
        """Every TIDL session so far: its provider, options, runs and pid, and a hung one's child."""
        sessions = {}
        for line in self.record.read_text().splitlines():
            event = json.loads(line)
            sessions.setdefault(event.pop("session"), {}).update(event)
        return list(sessions.values())


def install(folder: Path, python: str, sdk: str = "11.2", fault: str | None = None, **deviations) -> Double:
    """Make a tools folder, and a wrapper of `python` whose onnxruntime acts as TI's.

    `deviations` are the fields of `Deviations`.
    """
    from .importing import port  # the double's own Python cannot import it

    if sdk not in RELEASES or fault not in (None, *FAULTS):
        raise ValueError(f"Choose an SDK from {list(RELEASES)} and a fault from {list(FAULTS)}.")
    folder = Path(folder).resolve()
    double = Double(folder / "tidl_tools", folder / "bin" / "python3", folder / "record.jsonl")
    site = folder / "site"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(__file__).parent, site / "ti_double", ignore=skipped, dirs_exist_ok=True)
    (site / "onnxruntime.py").write_text(SHIM)
    (site / "settings.json").write_text(json.dumps({"sdk": sdk, "fault": fault, "importer": port()}))
    (site / "deviations.json").write_text(json.dumps(asdict(Deviations(**deviations))))

    double.tools.mkdir(exist_ok=True)
    for name in TOOLS:
        (double.tools / name).write_text("A test double.\n")
    (double.tools / "device_config.cfg").write_text(
        "L2MEMSIZE_KB = 448\nMSMCSIZE_KB = 7968\nDEVICE_NAME = 0\n"
    )

    double.python.parent.mkdir(exist_ok=True)
    double.python.write_text(
        "#!/bin/sh\n"
        f'export PYTHONPATH={shlex.quote(str(site))}"${{PYTHONPATH:+:$PYTHONPATH}}"\n'
        f'exec {shlex.quote(str(python))} "$@"\n'
    )
    folder.chmod(0o755)
    for top in (site, double.tools, double.python.parent):
        for path in (top, *top.rglob("*")):
            path.chmod(0o755)
    double.record.touch()
    double.record.chmod(0o666)  # a mock board may log in as another user
    return double
