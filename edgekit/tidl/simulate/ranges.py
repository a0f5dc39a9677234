"""The file from which TIDL reads every layer's range, in place of calibrating.

It must list each of TIDL's layers by name and type, and those vary between releases. So TIDL first writes
the file itself, and edgekit fills in the ranges.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from edgekit.targets import Sdk
from edgekit.tidl import prototxt
from edgekit.tidl.layers import Kind, Layer
from edgekit.tidl.simulate.arithmetic import Extremes, FixedLayer

RANGES_FILE = "ranges.prototxt"
Ranges = Mapping[str, Extremes]  # by `range_name`

CONVERTED = "_netFormat"  # ends the name of a subgraph's input or output while it is in fixed point
_FILL = 0.75  # well inside its octave, even after TIDL has multiplied some layers' maximum by 1.25
_CONVERSION, _DATA, _SLICE = "TIDL_DataConvertLayer", "TIDL_DataLayer", "TIDL_SliceLayer"


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str
    extremes: Extremes
    # Once there is a file, TIDL takes from it what is in 16 bits, and no longer from its options.
    element_type: str = ""
    wide_weights: Extremes | None = None


def takes_ranges(sdk: Sdk) -> bool:
    return sdk.release >= (9, 2)


def range_name(layer: Layer) -> str:
    if layer.kind is not Kind.INPUT:
        return layer.output
    return (layer.output if layer.nodes else layer.inputs[0]) + CONVERTED


def unnumbered(name: str) -> str:
    """Where TIDL puts layers of its own after one, as around Softmax, it numbers that one's name."""
    return re.sub(rf"({CONVERTED})?(__\d+)+$", "", name)


def extremes_for(limit: float, *, signed: bool) -> Extremes:
    """What makes TIDL choose a format that ends at `limit`."""
    return -_FILL * limit if signed else 0.0, _FILL * limit


def ranges_of(fixed: FixedLayer) -> Ranges:
    layer, form = fixed.layer, fixed.output
    return dict.fromkeys(
        (range_name(layer), *layer.outputs[1:]), extremes_for(form.limit, signed=form.signed)
    )


def read_entries(text: str) -> list[Entry]:
    """ValueError if it is no such file."""
    entries = []
    for layer in (block for key, block in prototxt.parse(text).blocks if key == "layers"):
        [name], [kind] = layer.values["layer_name"], layer.values["layer_type"]
        extremes, element_type = _tensor(layer, "outputs")
        weights, weight_type = _tensor(layer, "weights")
        entries.append(Entry(name, kind, extremes, element_type, weights if weight_type == "int16" else None))
    if not entries:
        raise ValueError("it lists no layer")
    return entries


def _tensor(layer: prototxt.Message, key: str) -> tuple[Extremes, str]:
    values = dict(layer.blocks).get(key, prototxt.Message()).values
    low, high = (float(next(iter(values[end]), 0)) for end in ("min", "max"))
    return (low, high), "".join(values["element_type"])


def by_subgraph(entries: list[Entry]) -> list[list[Entry]]:
    """Each starts with the data layers of its inputs. That of an output repeats its conversion's name."""
    groups: list[list[Entry]] = []
    for entry in entries:
        group = groups[-1] if groups else []
        is_input = entry.kind == _DATA and [e.kind == _DATA for e in group if e.name == entry.name] != [False]
        if not group or (is_input and any(e.kind != _DATA for e in group)):
            groups.append([])
        groups[-1].append(entry)
    return groups


def pinned(entries: list[Entry], ranges: Ranges) -> str:
    """The file's text. A layer that TIDL adds by itself only moves values, and keeps its range."""
    lines = [f"num_layers: {len(entries)}"]
    for entry in entries:
        name = entry.name if entry.kind == _CONVERSION else entry.name.removesuffix(CONVERTED)
        name = name if name in ranges else unnumbered(name)
        quoted = json.dumps(entry.name, ensure_ascii=False)
        low, high = ranges.get(name, entry.extremes)
        if entry.kind == _SLICE and name in ranges:  # a layer that only slices read is clipped to theirs
            low, high = low / _FILL, high / _FILL
        tensors = _block("outputs", (low, high), entry.element_type)
        if entry.wide_weights:
            tensors += " " + _block("weights", entry.wide_weights, "int16")
        lines.append(f'layers {{ layer_name: {quoted} layer_type: "{entry.kind}" {tensors} }}')
    return "\n".join(lines) + "\n"


def _block(key: str, extremes: Extremes, element_type: str) -> str:
    return f'{key} {{ min: {extremes[0]!r} max: {extremes[1]!r} element_type: "{element_type}" }}'
