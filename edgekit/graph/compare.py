"""Checking that an edit left a graph's results alone."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Array, Feed, TensorSpec
from edgekit.graph.session import Session

TOLERANCE = 1e-3  # of an output's RMS: above float32's reordering noise, 60 dB below the signal


def results(model: ir.Model, frames: Iterable[Feed]) -> list[Feed]:
    session = Session(ir.to_proto(model))
    return [session.run(frame) for frame in frames]


def largest_change(before: Sequence[Feed], after: Sequence[Feed]) -> tuple[float, str]:
    """The relative RMS change of the output that changed most, and its name."""
    return max(
        (_change(values, got[name]), name)
        for wanted, got in zip(before, after, strict=True)
        for name, values in wanted.items()
    )


def random_frame(inputs: Iterable[TensorSpec], seed: int = 0) -> Feed:
    rng = np.random.default_rng(seed)
    return {
        spec.name: np.asarray(
            rng.standard_normal(spec.shape)
            if spec.dtype.startswith("float")
            else rng.integers(0, 2, spec.shape),
            spec.dtype,
        )
        for spec in inputs
    }


def _change(wanted: Array, got: Array) -> float:
    if wanted.shape != got.shape:
        return np.inf
    if wanted.dtype.kind != "f":
        return float(np.mean(wanted != got)) if wanted.size else 0.0
    finite = np.isfinite(wanted)
    if (finite != np.isfinite(got)).any():
        return np.inf
    wanted, got = wanted[finite].astype(np.float64), got[finite].astype(np.float64)
    return float(np.sqrt(np.square(wanted - got).sum() / max(np.square(wanted).sum(), 1e-30)))
