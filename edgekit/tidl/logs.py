"""What TIDL's output says. TI's tools can end normally after failing, so the exit code is not enough."""

import re

_FAILURES = {
    "onnxruntime fell back to the CPU": r"EP Error|Falling back to|is not in available provider names",
    "TIDL refused the artifacts folder": r"artifacts_folder (is )?not empty",
    "Nothing runs on the accelerator": r"Entire model will run on ARM",
    "Calibration failed": r"Failed to run calibration pass",
    "Memory planning failed, so the result cannot run on a board": (
        r"Network Compiler failed to execute|Network compiler returned with error"
        r"|Skipping Performance Simulation|TIDL_E_DATAFLOW_INFO_NULL"
    ),
    "TIDL could not import the model": r"TIDL Compute Import Failed|Results are all random",
    "TIDL's model check found errors": r"\*\*.*\b[1-9]\d* ERRORS\b",
    "The artifacts are probably from another SDK release than the runtime": (
        r"Network version - 0x\w+, Expected version|does not match size of sTIDL_IOBufDesc_t"
    ),
    "The accelerator ran out of memory": r"Failed to Allocate memory record",
    "TIDL could not open its artifacts": r"Unable to open network file",
    "TIDL's runtime failed": (
        r"TIDL_RT_OVX: ERROR|TIDL Compute Invoke Failed|VX_ZONE_ERROR: *\[|Create state function failed"
    ),
}
_PATTERNS = {meaning: re.compile(pattern, re.IGNORECASE) for meaning, pattern in _FAILURES.items()}
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_OFFLOAD = (
    re.compile(r"subgraphs created are *: *(\d+),[ -]*Offloaded Nodes - (\d+), Total Nodes - (\d+)"),
    re.compile(r"umber of subgraphs: *(\d+) *, *(\d+) nodes delegated out of (\d+) nodes"),
)
_LONGEST_QUOTE = 300


def failures_in(log: str) -> list[str]:
    """One per kind, quoting the first line that shows it. That there is none is no proof of success."""
    failures: dict[str, str] = {}
    for line in _COLOUR.sub("", log).splitlines():
        meaning = next((meaning for meaning, pattern in _PATTERNS.items() if pattern.search(line)), None)
        offload = next(filter(None, (pattern.search(line) for pattern in _OFFLOAD)), None)
        if offload and 0 in map(int, offload.groups()):
            meaning = "Nothing runs on the accelerator"
        if meaning:
            failures.setdefault(meaning, f'{meaning}: "{line.strip()[:_LONGEST_QUOTE]}".')
    return list(failures.values())
