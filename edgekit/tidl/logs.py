"""What TIDL's output says. TI's tools can end normally after failing, so the exit code is not enough."""

import re

_FAILURES = {
    "onnxruntime fell back to the CPU": r"EP Error|Falling back to|is not in available provider names",
    "TIDL refused the artifacts folder": r"artifacts_folder (is )?not empty",
    "Nothing runs on the accelerator": r"Entire model will run on ARM",
    "Calibration failed": r"Failed to run calibration pass|TIDLRT_(create|invoke) failed",
    "Memory planning failed, so the result cannot run on a board": (
        r"Network Compiler failed to execute|Network compiler returned with error"
        r"|Skipping Performance Simulation|TIDL_E_DATAFLOW_INFO_NULL"
        r"|not supported on accelerator due to internal memory allocation"
    ),
    "TIDL could not import the model": r"TIDL Compute Import Failed|Results are all random|\] +FATAL ERROR:",
    "TIDL's model check found errors": r"\*\*.*\b[1-9]\d* ERRORS\b|Compiled with +\d+ Warnings and +[1-9]",
    "TI's tools and onnxruntime are of different releases": r"is not supported by ONNX version",
    "The artifacts are probably from another SDK release than the runtime": (
        r"Network version - 0x\w+, Expected version|does not match size of sTIDL_IOBufDesc_t"
    ),
    "The accelerator ran out of memory": r"Failed to Allocate memory record",
    "TIDL could not open its artifacts": r"Unable to open network file",
    "TIDL's runtime failed": (
        r"TIDL_RT_OVX(: ERROR|_ERR)|TIDL Compute Invoke Failed|VX_ZONE_ERROR: *\["
        r"|Create state function failed|Running TIDL graph \.\.\. Failed|VX_EVENT_NODE_ERROR caught"
        r"|Error in tivxMapTensorPatch|TIDL_RT_OVX: Unable to (allocate|read)"
        r"|Segfault in TIDL-RT|Unsupported output tensor element type"
    ),
}
# From SDK 11.1 on, the runtime looks for an error event after each good run, and logs that it found none.
_HARMLESS = re.compile(r"VX_ZONE_ERROR: *\[tivxQueueGet:\d+\] *no elements found")
# The importer goes on after some of its errors, so they only explain a failure that another line shows.
_IMPORT_ERROR = re.compile(r"\[TIDL Import\].* ERROR: ")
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
    reasons: list[str] = []
    for line in _HARMLESS.sub("", _COLOUR.sub("", log)).splitlines():
        meaning = next((meaning for meaning, pattern in _PATTERNS.items() if pattern.search(line)), None)
        offload = next(filter(None, (pattern.search(line) for pattern in _OFFLOAD)), None)
        if offload and 0 in map(int, offload.groups()):
            meaning = "Nothing runs on the accelerator"
        quote = f'"{line.strip()[:_LONGEST_QUOTE]}".'
        if meaning:
            failures.setdefault(meaning, f"{meaning}: {quote}")
        elif _IMPORT_ERROR.search(line):
            reasons.append(f"TIDL's importer said: {quote}")
    return [*failures.values(), *reasons[:1]] if failures else []
