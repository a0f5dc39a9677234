"""Each fixed-point layer of `sim.onnx`, held against the tensor of that name in `float.onnx`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgekit.bundle import FLOAT, SIM, Bundle
from edgekit.evaluate.evidence import Histogram
from edgekit.evaluate.layer_access import LayerReader, SharedLayer, shared_layers
from edgekit.evaluate.results import LayerError
from edgekit.metrics import Difference
from edgekit.progress import tracked
from edgekit.tensors import Array, Feed

_SUSPECTS = 5
_HARMFUL_CLIPPING_DB = 20.0
_STRAY_SHARE = 0.005  # good ranges give up this many outliers for a finer step
_WORSE_THAN_CALIBRATION_DB = 10.0


@dataclass
class _Sums:
    values: int = 0
    clipped: int = 0
    used: float = 0.0
    signal: float = 0.0
    clipping: float = 0.0
    accumulated: float = 0.0
    local: float = 0.0

    def add_range(self, layer: SharedLayer, expected: Array) -> None:
        expected, scales = layer.saturated(expected), layer.scales(expected)
        stored = expected / scales
        least, most = float(stored.min(initial=0)), float(stored.max(initial=0))
        self.values += expected.size
        self.signal += _energy(expected)
        self.used = max(self.used, most / layer.high, least / layer.low if layer.low else 0)
        if least < layer.low or most > layer.high:
            excess = stored - stored.clip(layer.low, layer.high)
            self.clipped += int(np.count_nonzero(excess))
            self.clipping += _energy(excess * scales)

    def db(self, noise: float) -> float:
        return Difference(count=self.values, noise=noise, signal=self.signal).sqnr_db


@dataclass(frozen=True)
class Culprit:
    layer: LayerError
    output_db: float  # the worst output's SQNR, were all other layers exact


class Layers:
    """Layers that edgekit added have no tensor to compare with. Their error counts towards the next."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._layers = list(shared_layers(bundle))
        self.by_name = {layer.name: layer for layer in self._layers}

    def leaving_range(self, frames: Sequence[Feed], calibration: Sequence[Feed]) -> dict[str, float]:
        """The clipped share of each tensor that clips harmfully, and far more than in calibration."""
        found = {
            layer: sums
            for layer, sums in self._ranges(frames).items()
            if sums.db(sums.clipping) < _HARMFUL_CLIPPING_DB and sums.clipped > _STRAY_SHARE * sums.values
        }
        # Some ranges are short on purpose.
        usual = self._ranges(calibration) if found else {}
        return {
            layer.name: sums.clipped / sums.values
            for layer, sums in found.items()
            if sums.db(sums.clipping) < usual[layer].db(usual[layer].clipping) - _WORSE_THAN_CALIBRATION_DB
        }

    def errors(self, frames: Sequence[Feed]) -> tuple[LayerError, ...]:
        totals = {layer: _Sums() for layer in self._layers}

        def add(frame: Feed) -> None:  # its tensors are freed before the next frame's are made
            expected = self._add_ranges(frame, totals)
            for layer, values in self._in_float_units(self._whole.run(frame), expected):
                totals[layer].accumulated += _noise(layer, values, expected)
            for layer, values in self._alone(frame, expected):
                totals[layer].local += _noise(layer, values, expected)

        for frame in tracked(frames if totals else (), "Comparing layer by layer", len(frames)):
            add(frame)
        return tuple(
            LayerError(
                tensor=layer.name,
                op=layer.op,
                bits=layer.bits,
                accumulated_sqnr_db=sums.db(sums.accumulated),
                local_sqnr_db=sums.db(sums.local),
                clipped=sums.clipped / sums.values,
                range_used=sums.used,
                clipping_sqnr_db=sums.db(sums.clipping),
            )
            for layer, sums in totals.items()
        )

    def lowest_local_db(self, frame: Feed) -> float:
        """Holds each of float's tensors once, in the simulator's units, where `errors` holds it twice."""
        if not self._layers:
            return math.inf
        given, lowest = self._float.run(frame), math.inf
        shapes = {name: values.shape for name, values in given.items()}
        for layer in self._layers:
            given[layer.entry] = layer.stored(given.pop(layer.name))
        simulated = self._isolated.run(given | frame)
        for layer in self._layers:
            values = layer.restored(simulated[layer.simulated], shapes[layer.name])
            expected = layer.saturated(layer.restored(given[layer.entry], shapes[layer.name]))
            noise = _energy(layer.saturated(values) - expected)
            lowest = min(lowest, _Sums(values.size, signal=_energy(expected)).db(noise))
        return lowest

    def culprit(self, errors: Sequence[LayerError], frame: Feed, outputs: Sequence[str]) -> Culprit | None:
        """Of the layers with most local error, the one whose error alone does the float model most harm."""
        if not (errors and outputs):
            return None
        suspects, path = _noisiest(errors), self._bundle.path / FLOAT
        names = {suspect.tensor for suspect in suspects}
        alone = {
            layer.name: v for layer, v in self._alone(frame, self._float.run(frame)) if layer.name in names
        }
        wanted = LayerReader(path, outputs).run(frame)

        def left(suspect: LayerError) -> float:
            given = {suspect.tensor: alone[suspect.tensor]}
            got = LayerReader(path, outputs, given.keys() - frame.keys()).run(frame | given) | given
            return min(
                Difference.between(values, got[name]).sqnr_db
                if values.shape == got[name].shape
                else -math.inf
                for name, values in wanted.items()
            )

        return min((Culprit(suspect, left(suspect)) for suspect in suspects), key=lambda one: one.output_db)

    def histograms(self, errors: Sequence[LayerError], frame: Feed) -> list[Histogram]:
        if not errors:
            return []
        expected, names = self._float.run(frame), {error.tensor for error in _noisiest(errors)}
        return [
            Histogram.of(layer.name, [(expected[layer.name], values)].copy)
            for layer, values in self._in_float_units(self._whole.run(frame), expected)
            if layer.name in names
        ]

    def _ranges(self, frames: Sequence[Feed]) -> dict[SharedLayer, _Sums]:
        totals = {layer: _Sums() for layer in self._layers}
        for frame in frames if totals else ():
            self._add_ranges(frame, totals)
        return totals

    def _add_ranges(self, frame: Feed, totals: dict[SharedLayer, _Sums]) -> Feed:
        expected = self._float.run(frame)
        for layer, sums in totals.items():
            sums.add_range(layer, expected[layer.name])
        return expected

    def _alone(self, frame: Feed, expected: Feed) -> Iterator[tuple[SharedLayer, Array]]:
        given = {layer.entry: layer.stored(expected[layer.name]) for layer in self._layers}
        return self._in_float_units(self._isolated.run(given | frame), expected)

    def _in_float_units(self, simulated: Feed, expected: Feed) -> Iterator[tuple[SharedLayer, Array]]:
        for layer in self._layers:
            yield layer, layer.restored(simulated[layer.simulated], expected[layer.name].shape)

    @cached_property
    def _float(self) -> LayerReader:
        return LayerReader(self._bundle.path / FLOAT, [layer.name for layer in self._layers])

    @cached_property
    def _whole(self) -> LayerReader:
        return LayerReader(self._bundle.path / SIM, [layer.simulated for layer in self._layers])

    @cached_property
    def _isolated(self) -> LayerReader:
        given = {layer.entry for layer in self._layers} - {spec.name for spec in self._bundle.manifest.inputs}
        return LayerReader(self._bundle.path / SIM, [layer.simulated for layer in self._layers], given)


def _noisiest(errors: Sequence[LayerError]) -> list[LayerError]:
    return sorted(errors, key=lambda error: error.local_sqnr_db)[:_SUSPECTS]


def _noise(layer: SharedLayer, values: Array, expected: Feed) -> float:
    return _energy(layer.saturated(values) - layer.saturated(expected[layer.name]))


def _energy(values: Array) -> float:
    flat = values.ravel()
    return float(np.einsum("i,i->", flat, flat, dtype=np.float64))
