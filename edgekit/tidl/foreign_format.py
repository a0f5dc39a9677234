"""What the chip cannot keep of a model that another tool has quantized."""

import numpy as np

from edgekit.graph.coding import Coding
from edgekit.graph.recovery import Recovered


def describe(found: Recovered) -> list[str]:
    codings = [*found.tensors, *found.weights]
    lost = {
        "zero point(s)": sum(map(_has_zero_point, codings)),
        "per-channel or blocked scale(s)": sum(not coding.is_per_tensor for coding in codings),
        "scale(s) that are no power of two": sum(bool((np.frexp(c.scale)[0] != 0.5).any()) for c in codings),
        "bias(es) wider than 8 bits": sum(bool(((b < -128) | (b > 127)).any()) for b in found.biases),
    }
    notes = [
        f"The model is already quantized ({len(found.tensors)} tensor(s), {len(found.weights)} weight(s)). "
        f"edgekit took its float graph, with {found.relus} Relu and {found.clips} Clip that its ranges "
        "imply, to bring it into the chip's format once."
    ]
    if listed := ", ".join(f"{count} {what}" for what, count in lost.items() if count):
        notes.append(f"The chip cannot keep its {listed}.")
    if wide := sum(coding.kind.bitwidth > 8 for coding in codings):
        notes.append(
            f"Its {wide} tensor(s) of 16 bits get 8, unless --bits, --max-16bit or --layer-16bit ask."
        )
    notes.append(
        'The reference, called "float" in eval, is this quantized model, so errors include its own rounding.'
    )
    return notes


def _has_zero_point(coding: Coding) -> bool:
    """At the bottom of the range it means unsigned, and in the middle signed: the chip has both."""
    middle = (coding.least + coding.most + 1) // 2
    return not ((coding.zero == coding.least).all() or (coding.zero == middle).all())
