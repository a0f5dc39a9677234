"""What the user asks to have in 16 bits."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from edgekit.errors import InputError
from edgekit.graph.nodes import is_listable, name_of
from edgekit.quantize.budget import Widening, wide_share
from edgekit.recipe import CompileSettings
from edgekit.tidl.layers import Kind, Layer, Network


@dataclass(frozen=True)
class WideRequest:
    budget: float | None = None  # a share of the multiply-accumulates
    layers: tuple[str, ...] = ()  # by the name of a node or of its output
    whole_model: bool = False
    outputs: Mapping[str, str] = field(default_factory=dict)  # of the named layers, whose nodes may go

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
    return found | {layer.output: layer for layer in layers}
