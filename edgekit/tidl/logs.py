"""What TIDL's output says. TI's tools can end normally after failing, so the exit code is not enough."""

import re
from dataclasses import dataclass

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
# Either comes once per subgraph. "ALL MODEL CHECK PASSED" proves nothing: the float import prints it too.
_SUBGRAPH_DONE = ("successful memory allocation", "subgraph compiled successfully")
_LONGEST_QUOTE = 300


@dataclass(frozen=True, kw_only=True)
class LogReport:
    """A count is None where the log does not tell. No failure in a log is no proof of success."""

    failures: tuple[str, ...]  # one per kind, quoting the first line that shows it
    subgraphs: int | None
    offloaded_nodes: int | None
    total_nodes: int | None
    compile_finished: bool


def read_log(text: str) -> LogReport:
    text = _COLOUR.sub("", text)
    failures: dict[str, str] = {}
    counts = None
    for line in text.splitlines():
        meaning = next((meaning for meaning, pattern in _PATTERNS.items() if pattern.search(line)), None)
        if offload := next(filter(None, (pattern.search(line) for pattern in _OFFLOAD)), None):
            counts = tuple(map(int, offload.groups()))
            if 0 in counts:
                meaning = "Nothing runs on the accelerator"
        if meaning:
            failures.setdefault(meaning, f'{meaning}: "{line.strip()[:_LONGEST_QUOTE]}".')
    subgraphs, offloaded, total = counts or (None, None, None)
    compiled = max(text.lower().count(mark) for mark in _SUBGRAPH_DONE)
    return LogReport(
        failures=tuple(failures.values()),
        subgraphs=subgraphs,
        offloaded_nodes=offloaded,
        total_nodes=total,
        compile_finished=not failures and compiled >= (subgraphs or 1),
    )
