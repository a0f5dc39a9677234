"""Outputs whose SQNR can be low although the model works."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from edgekit.bundle import CHECK_RESULTS, FLOAT, Bundle

_RANKS = {"TopK": 1, "NonMaxSuppression": 0}  # the output that holds indices


@dataclass(frozen=True)
class OutputKinds:
    ranked: frozenset[str] = frozenset()  # in the order of scores, where a near tie moves whole rows
    probabilities: frozenset[str] = frozenset()  # rightly round to 0 on frames with nothing to find

    @classmethod
    def of(cls, bundle: Bundle) -> "OutputKinds":
        return cls(frozenset(_ranked(bundle)), frozenset(_probabilities(bundle)))


def _ranked(bundle: Bundle) -> set[str]:
    found: set[str] = set()
    for node in onnx.load(bundle.path / FLOAT).graph.node:
        if not found.isdisjoint(node.input):
            found.update(filter(None, node.output))
        elif node.op_type in _RANKS:
            found.add(node.output[_RANKS[node.op_type]])
    return found


def _probabilities(bundle: Bundle) -> Iterator[str]:
    with np.load(bundle.path / CHECK_RESULTS) as results:
        for name, values in results.items():
            if values.dtype.kind == "f" and values.min(initial=0) == 0 and 0.5 < values.max(initial=0) <= 1:
                yield name
