"""Spending a budget of 16-bit work where it removes most noise."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from edgekit.bundle import Array
from edgekit.graph.nodes import is_listable, multiply_accumulates
from edgekit.quantize.noise import NoiseModel
from edgekit.tidl.arithmetic import Precision
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.precision import NARROW, can_change_precision, name_lists, spread


@dataclass(frozen=True)
class Widening:
    """TIDL's two lists of tensor names."""

    outputs: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()

    def __add__(self, other: "Widening") -> "Widening":
        outputs = tuple(dict.fromkeys(self.outputs + other.outputs))
        return Widening(
            outputs,
            tuple(name for name in dict.fromkeys(self.weights + other.weights) if name not in outputs),
        )

    def spelt_out(self, network: Network) -> "Widening":
        return Widening(*map(tuple, name_lists(network, self.precisions(network))))

    def precisions(self, network: Network) -> dict[Layer, Precision]:
        return spread(network, self.outputs, self.weights)


def wide_share(network: Network, precisions: Mapping[Layer, Precision]) -> float:
    """Of the accelerator's multiply-accumulates, with every layer that TIDL widens by itself."""
    total = sum(map(_work, network.layers))
    return sum(map(_work, precisions)) / total if total else 0.0


def spend(network: Network, noise: NoiseModel, logs: Array, budget: float, chosen: Widening) -> Widening:
    """Add to `chosen` greedily, by noise removed per unit of work, while the share stays within `budget`."""
    of_ranges, of_weights, _ = noise.evaluate(logs)
    inner: dict[Layer, float] = defaultdict(float)
    outer: dict[Layer, float] = defaultdict(float)
    for term, cost in zip(noise.ranges, of_ranges, strict=True):
        (inner if term.is_bias else outer)[term.layer] += cost
    for weights, cost in zip(noise.weights, of_weights, strict=True):
        inner[weights.layer] += cost
    allowed, current = budget * sum(map(_work, network.layers)), chosen.precisions(network)

    def merit(option: Widening) -> float:
        gain = cost = 0.0
        for layer, precision in option.precisions(network).items():
            before = current.get(layer, NARROW)
            gain += inner[layer] * (precision.inner > before.inner) + outer[layer] * (
                precision.output > before.output
            )
            # A layer without weights is not free either: it moves twice the bytes.
            cost += (_work(layer) + math.prod(network.shape(layer.output))) * (precision.inner > before.inner)
        return gain / (cost + 1)

    options = []
    for layer in filter(can_change_precision, network.layers):
        if is_listable(layer.output):
            options += [Widening(outputs=(layer.output,)), Widening(weights=(layer.output,))]
    while options:
        spent = sum(map(_work, current))
        ranked = [(-value, index) for index, option in enumerate(options) if (value := merit(option)) > 0]
        heapq.heapify(ranked)
        dropped, taken = set(range(len(options))) - {index for _, index in ranked}, 0
        while ranked and taken < 4:  # merits change little from one choice to the next
            _, index = heapq.heappop(ranked)
            trial = (chosen + options[index]).precisions(network)
            dropped.add(index)
            if sum(map(_work, trial)) <= max(allowed, spent):
                chosen, current, taken = chosen + options[index], trial, taken + 1
        options = [option for index, option in enumerate(options) if index not in dropped]
    return chosen


def _work(layer: Layer) -> int:
    return multiply_accumulates(layer.node) if layer.kind is Kind.CONV else 0
