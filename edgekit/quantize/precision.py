"""Which layers get 16 bits: those that the user names, and those where a budget removes most noise."""

import difflib
import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from edgekit.errors import InputError
from edgekit.graph.nodes import before_turning, is_listable, multiply_accumulates, name_of
from edgekit.quantize.noise import NoiseModel
from edgekit.recipe import CompileSettings
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.simulate.arithmetic import Precision
from edgekit.tidl.simulate.precision import NARROW, can_change_precision, everywhere, name_lists, spread

NEGLIGIBLE = 10**-5.5  # of the outputs' energy; predictions can be 15 dB too hopeful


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


def spend(
    network: Network,
    noise: NoiseModel,
    logs: Array,
    budget: float,
    chosen: Widening,
    goal: float = NEGLIGIBLE,
) -> Widening:
    """Add to `chosen` greedily, by noise removed per unit of work, until it meets `goal` or `budget`."""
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

    given = current

    def is_enough() -> bool:
        left = (
            inner[layer] * (current.get(layer, NARROW).inner == given.get(layer, NARROW).inner)
            + outer[layer] * (current.get(layer, NARROW).output == given.get(layer, NARROW).output)
            for layer in network.layers
        )
        return sum(left) <= goal

    options = []
    for layer in filter(can_change_precision, network.layers):
        if is_listable(layer.output):
            options += [Widening(outputs=(layer.output,)), Widening(weights=(layer.output,))]
    while options and not is_enough():
        spent = sum(map(_work, current))
        ranked = [(-value, index) for index, option in enumerate(options) if (value := merit(option)) > 0]
        heapq.heapify(ranked)
        dropped, taken = set(range(len(options))) - {index for _, index in ranked}, 0
        while ranked and taken < 4 and not is_enough():  # merits change little from one choice to the next
            _, index = heapq.heappop(ranked)
            trial = (chosen + options[index]).precisions(network)
            dropped.add(index)
            if sum(map(_work, trial)) <= max(allowed, spent):
                chosen, current, taken = chosen + options[index], trial, taken + 1
        options = [option for index, option in enumerate(options) if index not in dropped]
    return chosen


def _work(layer: Layer) -> int:
    return multiply_accumulates(layer.node) if layer.kind in (Kind.CONV, Kind.PRODUCT) else 0


@dataclass(frozen=True)
class WideRequest:
    budget: float | None = None  # a share of the multiply-accumulates
    layers: tuple[str, ...] = ()  # by the name of a node or of its output
    whole_model: bool = False
    outputs: Mapping[str, str] = field(default_factory=dict)  # of the named layers, whose nodes may go
    gain_db: float | None = None  # enough has been widened when the predicted noise has fallen by this

    @classmethod
    def of(cls, settings: CompileSettings) -> "WideRequest":
        if settings.bits == 16 and (settings.max_16bit is not None or settings.layer_16bit):
            raise InputError(
                "--bits 16 widens every layer already.", "Leave out --max-16bit and --layer-16bit."
            )
        if settings.method == "tidl" and settings.max_16bit:
            raise InputError(
                "--max-16bit needs edgekit's own quantizer.", "Use --method static, or --layer-16bit."
            )
        return cls(settings.max_16bit, settings.layer_16bit, settings.bits == 16)

    def checked(self, network: Network) -> "WideRequest":
        """TIDL would ignore a wrong name without a word."""
        known = by_name(network)
        for name in self.layers:
            if name not in known:
                raise InputError(
                    f"--layer-16bit names {name!r}, which is no layer on the accelerator.",
                    f"The closest are: {', '.join(difflib.get_close_matches(name, known, 5, 0))}.",
                )
            if not is_listable(known[name].output):
                raise InputError(
                    f"TIDL cannot be told about {known[name].output!r}, whose name has a comma or a blank.",
                    "Rename that tensor in the model.",
                )
        return replace(self, outputs={name: known[name].output for name in self.layers})

    def precisions(self, network: Network, widening: Widening) -> dict[Layer, Precision]:
        return everywhere(network) if self.whole_model else widening.precisions(network)

    def named(self, network: Network) -> Widening:
        known = by_name(network)
        names = [name if name in known else self.outputs[name] for name in self.layers]
        widening = Widening(tuple(dict.fromkeys(known[name].output for name in names if name in known)))
        share = wide_share(network, widening.precisions(network))
        if self.budget is not None and share > self.budget:
            raise InputError(
                f"The layers named, and those that TIDL widens with them, do {share:.1%} of the work.",
                f"Name fewer, or raise --max-16bit from {self.budget:g}.",
            )
        return widening


def handles(network: Network, accepted: Collection[str]) -> dict[Layer, str]:
    """The name for --layer-16bit of each layer that has one. Those that the quantizer added have none."""
    return {
        layer: name
        for name, layer in sorted(by_name(network).items(), key=lambda item: item[0] == item[1].output)
        if name in accepted and is_listable(layer.output)
    }


def by_name(network: Network) -> dict[str, Layer]:
    layers = [layer for layer in network.layers if layer.kind not in (Kind.ARM, Kind.INDEX)]
    found = {}
    for layer in layers:
        for node in layer.nodes:
            found[name_of(node)] = found[name_of(node.outputs[0]).removesuffix("/inner")] = layer
    found |= {before_turning(layer.output)[0]: layer for layer in layers}
    return found | {layer.output: layer for layer in layers}
