"""What TIDL's compiler writes, and what can be wrong with it. The codes of the faults are stable."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from edgekit.bundle import BUG_REPORT, Check

_RESTORE = "Copy the whole folder again from where it was compiled, or compile again."
_DECIDE = (
    f"Attach the bundle's {BUG_REPORT} to a bug report. To go on, measure the bundle with "
    "`edgekit eval BUNDLE --on emulator`, and if it will do, run `edgekit accept BUNDLE`."
)
# TI's tools did not do what edgekit predicted. The artifacts may still be good, so the user can accept them.
MISMATCHES = (
    "offload-differs",
    "offload-too-low",
    "parameters-changed",
    "emulator-differs",
    "emulator-failed",
)
RUINED = "accuracy-lost"
ACCEPTABLE = (*MISMATCHES, RUINED)
REMEDIES = {
    RUINED: "Find the cause with `edgekit eval BUNDLE --data FRAMES`. If it will do, run "
    "`edgekit accept BUNDLE`.",
    **dict.fromkeys(MISMATCHES, _DECIDE),
    "emulator-failed": "Check TI's tools with `edgekit eval BUNDLE --on emulator`. To go on without "
    "this check, run `edgekit accept BUNDLE`.",
    "not-compiled": "Install TI's TIDL tools, and run `edgekit compile --toolchain TOOLS_DIR`.",
    "file-missing": _RESTORE,
    "file-changed": _RESTORE,
    "file-outside": _RESTORE,
    "file-damaged": _RESTORE,
    "no-artifacts": "Name a bundle or TIDL's artifacts_folder. If this is one, look in the compiler's log.",
    "calibration-unfinished": (
        "Run as many frames as advanced_options:calibration_frames (20 by default), "
        "or use `edgekit compile`, which sets it."
    ),
    "nothing-offloaded": "Look in the compiler's log for the operators that TIDL refused.",
    "net-missing": _RESTORE,
    "io-missing": _RESTORE,
    "truncated": _RESTORE,
    "leftover-files": "Remove them, or compile into an empty folder.",
    "float-net": "Compile with tensor_bits 8 or 16, and let calibration finish.",
    "wrong-bits": "Compile again with the tensor_bits that you want.",
    "wrong-device": "Compile with TI's tools for the TDA4VM (also called J721E and AM68PA).",
    "no-memory-plan": "Check that ti_cnnperfsim.out is among TI's tools and runs, then compile again.",
    "release-mismatch": "Compile into an empty folder, with the board's SDK as both tools and --sdk.",
    "wrong-model": "Compile this model again, or put back the model that was compiled.",
}


@dataclass(frozen=True)
class Fault:
    code: str
    message: str
    remedy: str


def faults_of(checks: Iterable[Check]) -> tuple[Fault, ...]:
    failed = ((check.code, check.message) for check in checks if check.code)
    return tuple(Fault(code, message, REMEDIES.get(code, _DECIDE)) for code, message in failed)


@dataclass
class Findings:
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def fault(self, code: str, message: str) -> None:
        self.faults.append(Fault(code, message, REMEDIES[code]))
