"""Ways for the double to stray from TIDL's rules on request. A layer is named by its output."""

import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Deviations:
    floors: list[str] = field(default_factory=list)  # layers that round down
    offsets: dict[str, int] = field(default_factory=dict)  # steps added to a layer's result
    moved_weights: list[str] = field(default_factory=list)  # layers whose first weight moves by a step
    refused: list[str] = field(default_factory=list)  # operators that stay on the Arm
    untraced: list[str] = field(default_factory=list)  # layers that write no trace; "*" for all
    fixed_trace_base: bool = False  # ignore trace_base_name, as releases up to 11_02_04 do
    parameter_log: bool = True
    lists_layers: bool = True  # in the file of ranges


def requested():
    """Those of the installed double that this file is part of."""
    path = Path(__file__).parents[1] / "deviations.json"
    return Deviations(**json.loads(path.read_text())) if path.exists() else Deviations()
