"""What TIDL says: of failures, which its exit code hides, and of its layers' names, rounding and traces."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edgekit.tensors import Array, Feed
from edgekit.tidl.artifacts.readers import NET_SUFFIX
from edgekit.tidl.simulate.ranges import CONVERTED, RANGES_FILE, by_subgraph, read_entries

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
LAYER_INFO = f"{NET_SUFFIX}.layer_info.txt"
PARAMETER_LOG = f"{NET_SUFFIX}_paramDebug.csv"
_LAYER = re.compile(r"^(\d+) (\d+) (.*?)\s*$", re.MULTILINE)
# Old releases leave the subgraph out, and give fewer sizes.
_TRACE = re.compile(r"(?P<id>\d{4})_(?P<outer>(?:\d{4,}_)+)(?P<width>\d+)x(?P<height>\d+)_float\.bin")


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


@dataclass(frozen=True)
class LayerInfo:
    index: int
    data_id: int
    tensor: str


def read_layer_info(logs: Path, subgraph: str) -> list[LayerInfo]:
    return [
        LayerInfo(int(index), int(data_id), tensor)
        for index, data_id, tensor in _LAYER.findall(_text(logs / f"{subgraph}{LAYER_INFO}"))
    ]


def read_parameter_errors(logs: Path, subgraph: str) -> dict[str, float]:
    """Per layer, the most that rounding moved a weight or bias. ValueError if the files do not tell."""
    tensors = _as_quantized(logs, _tensors_by_data_id(logs, subgraph))
    lines, errors = _text(logs / f"{subgraph}{PARAMETER_LOG}").strip().splitlines(), dict[str, float]()
    if not lines or not tensors:
        raise ValueError(f"TIDL left no {subgraph}{LAYER_INFO if lines else PARAMETER_LOG}")
    for line in lines[1:]:
        try:
            data_id, _, largest = line.split(",")[:3]
            tensor, error = tensors[int(data_id)].removesuffix(CONVERTED), float(largest)
        except (ValueError, KeyError):
            raise ValueError(f"{subgraph}{PARAMETER_LOG} has a row that edgekit cannot read") from None
        errors[tensor] = max(error, errors.get(tensor, 0.0))
    return errors


def before_crop(name: str) -> str:
    """Where TIDL computes a larger result and crops it, the crop gets the layer's name."""
    return re.sub(rf"({CONVERTED})?(_cropLayer|__\d+)$", "", name)


def traced_tensors(files: Mapping[str, Array], logs: Path, subgraph: str, *, is_alone: bool) -> Feed:
    """A subgraph's traces by TIDL's tensor names, from the files by what follows their base name.

    Files that name no subgraph count only if there is just one, since the next would overwrite them.
    """
    tensors = _tensors_by_data_id(logs, subgraph)
    prefix, found = f"_{subgraph}_", {}
    for file, values in files.items():
        match = _TRACE.fullmatch(file.removeprefix(prefix))
        if match and (is_alone or file.startswith(prefix)) and int(match["id"]) in tensors:
            sizes = [*match["outer"].split("_")[:-1], match["height"], match["width"]]
            try:
                found[tensors[int(match["id"])]] = values.reshape([int(size) for size in sizes])
            except ValueError:  # cut short, as when the disk is full
                continue
    return found


def _tensors_by_data_id(logs: Path, subgraph: str) -> dict[int, str]:
    # The list ends with a line per output that repeats data id 0.
    return {layer.data_id: layer.tensor for layer in reversed(read_layer_info(logs, subgraph))}


def _as_quantized(logs: Path, tensors: dict[int, str]) -> dict[int, str]:
    """11.2 may number the layers anew after it has quantized them. The file of ranges has the first order."""
    if not tensors or not (text := _text(logs / RANGES_FILE)):
        return tensors
    listed = ([entry.name for entry in group] for group in by_subgraph(read_entries(text)))
    return dict(enumerate(min(listed, key=lambda names: len(set(names) ^ set(tensors.values())))))


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
