"""Readers for what TIDL says of its own layers: their names, their rounding and their traces."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle import Array, Feed
from edgekit.tidl.artifacts import NET_SUFFIX
from edgekit.tidl.ranges import CONVERTED, RANGES_FILE, by_subgraph, read_entries

LAYER_INFO = f"{NET_SUFFIX}.layer_info.txt"
PARAMETER_LOG = f"{NET_SUFFIX}_paramDebug.csv"

_LAYER = re.compile(r"^(\d+) (\d+) (.*?)\s*$", re.MULTILINE)
# Old releases leave the subgraph out, and give fewer sizes.
_TRACE = re.compile(r"(?P<id>\d{4})_(?P<outer>(?:\d{4,}_)+)(?P<width>\d+)x(?P<height>\d+)_float\.bin")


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
