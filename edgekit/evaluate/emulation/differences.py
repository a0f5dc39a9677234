"""How far the emulator's tensors lie from `sim.onnx`'s, and whether they may."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.bundle import CHECK_RESULTS, Array, Bundle, Feed, Manifest
from edgekit.tidl.importer import Imported
from edgekit.tidl.layers import Kind

# The Arm's nodes run in two builds of onnxruntime, whose last bits differ.
_OF_THE_VALUE, _OF_THE_LARGEST = 1e-4, 4e-6
_FAR = 4  # times the error of quantization itself


@dataclass(frozen=True, kw_only=True)
class Difference:
    tensor: str  # in sim.onnx
    frame: int
    values: int
    differing: int
    largest: float
    step: float | None  # None unless the tensor is in fixed point
    allowed: int | None  # in steps; None where nothing is promised
    is_within: bool  # the tolerance of the tensor's own layer

    @property
    def is_fault(self) -> bool:
        return not self.is_within and self.allowed is not None

    def __str__(self) -> str:
        if math.isinf(self.largest):
            return "its size differs, or a value is not finite"
        size = f"{self.largest / self.step:g} step(s)" if self.step else f"{self.largest:g}"
        return f"{self.differing:,} of {self.values:,} values differ, by up to {size}"


class Judge:
    """Compares tensors that `sim.onnx` computed from the frame and from the emulator's `given` tensors.

    One step in an approximate layer can grow to any size further on. So a tensor has a tolerance only
    if each approximate layer before it was given.
    """

    def __init__(self, imported: Imported, manifest: Manifest, given: Collection[str] = ()) -> None:
        self._imported, self._manifest = imported, manifest
        self._unbounded: set[str] = set()
        drifting: set[str] = set()
        for layer in imported.network.layers:
            is_fed_drift = not drifting.isdisjoint(layer.inputs)
            if is_fed_drift:
                self._unbounded.update(layer.outputs)
            drifting.update(
                name
                for name in layer.outputs
                if name not in given and (is_fed_drift or self._steps(name) != 0)
            )

    def compare(self, tensor: str, frame: int, expected: Array, found: Array) -> Difference:
        layer, steps = self._imported.network.producers.get(tensor), self._steps(tensor)
        fixed = self._imported.fixed.get(layer) if layer and layer.kind is not Kind.INDEX else None
        step = 1 / fixed.output.scale if fixed else None
        errors = _errors(expected, found)
        if fixed is None and expected.dtype.kind == "f":
            sizes = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
            errors[errors <= _OF_THE_VALUE * sizes + _OF_THE_LARGEST * sizes.max(initial=0)] = 0
        largest = float(errors.max(initial=0))
        return Difference(
            tensor=tensor,
            frame=frame,
            values=errors.size,
            differing=int(np.count_nonzero(errors)),
            largest=largest,
            step=step,
            allowed=None if tensor in self._unbounded else steps,
            is_within=largest <= (steps or 0) * (step or 0),
        )

    def _steps(self, tensor: str) -> int | None:
        producer = self._imported.network.producers.get(tensor)
        names = (tensor, producer.output if producer and producer.kind is not Kind.ARM else tensor, "*")
        listed = [name for name in names if name in self._manifest.approximate]
        return self._manifest.tolerances.get(listed[0]) if listed else 0


def far_off(bundle: Bundle, simulated: Sequence[Feed], emulated: Sequence[Feed]) -> set[str]:
    """The outputs that differ by far more than quantization costs, which single steps do not explain."""
    manifest, found = bundle.manifest, set()
    unpromised = manifest.approximate.keys() - manifest.tolerances.keys()
    with np.load(bundle.path / CHECK_RESULTS) as floats:
        for name in set(floats.files) - unpromised:
            ours, theirs = (np.stack([outputs[name] for outputs in side]) for side in (simulated, emulated))
            cost = _errors(ours, floats[name]).mean() if ours.size else 0
            if cost and _errors(ours, theirs).mean() > _FAR * cost:
                found.add(name)
    return found


def _errors(expected: Array, found: Array) -> Array:
    if expected.shape != found.shape:  # where the size depends on the data
        return np.full(expected.shape if expected.size else 1, math.inf)
    with np.errstate(invalid="ignore"):
        errors = np.abs(expected.astype(np.float64) - found)
    is_same = (expected == found) | (np.isnan(expected) & np.isnan(found))
    return np.where(is_same, 0.0, np.nan_to_num(errors, nan=math.inf, posinf=math.inf))
