"""Conversion to fp16: keep what cannot be halved, convert the rest, and search if that is not good enough."""

import difflib
import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir

from edgekit.errors import CheckFailed, InputError
from edgekit.graph.nodes import name_of
from edgekit.graph.session import TOLERANCE
from edgekit.optimizer.fp16 import hazards
from edgekit.optimizer.fp16.conversion import Converter, prepared
from edgekit.optimizer.fp16.hazards import clamp, peaks, unfit
from edgekit.optimizer.fp16.operands import known_operators
from edgekit.optimizer.fp16.rounding import Errors, Switchboard, errors, rounding_session
from edgekit.optimizer.fp16.search import culprits
from edgekit.optimizer.running import Reference, session_of
from edgekit.progress import log, progress
from edgekit.tensors import Feed

MOST_CHANGE = 0.05  # of an output's RMS, without a tolerance; sound conversions give about 0.002
_NODE_COST = 1024  # keeping a node in float32 weighs as much as this many bytes of weights


@dataclass(frozen=True, kw_only=True)
class Fp16Request:
    block_ops: tuple[str, ...] = ()
    block_nodes: tuple[str, ...] = ()
    half_io: bool = False
    tolerance: float | None = None  # the largest absolute difference in any output element

    def checked(self, *, asked: bool, has_data: bool) -> "Fp16Request | None":
        """None if the step was not asked for."""
        if not asked and self != Fp16Request():
            raise InputError(
                "--tolerance, --block-op, --block-node and --fp16-io belong to --fp16.",
                "Add --fp16, or leave them out.",
            )
        if self.tolerance is not None and not has_data:
            raise InputError("--tolerance means nothing on random inputs.", "Give real ones with --data.")
        if self.tolerance is not None and not 0 < self.tolerance < math.inf:
            raise InputError(
                f"--tolerance must be a positive number, not {self.tolerance}.",
                "Give the largest difference that any output element may show, such as 0.01.",
            )
        return self if asked else None

    def require_names(self, model: ir.Model) -> None:
        """An operator type may be absent, so that one list serves a folder of models; a node may not."""
        nodes = list(model.graph.all_nodes())
        operators = known_operators() | {node.op_type for node in nodes}
        require_known(self.block_ops, operators, "--block-op: there is no operator type")
        require_known(self.block_nodes, set(map(name_of, nodes)), "--block-node: the model has no node")

    def blocked(self, model: ir.Model) -> list[ir.Node]:
        nodes = model.graph.all_nodes()
        return [node for node in nodes if node.op_type in self.block_ops or node.name in self.block_nodes]


def require_known(names: Collection[str], known: Collection[str], complaint: str) -> None:
    for name in names:
        if name not in known:
            close = ", ".join(map(repr, difflib.get_close_matches(name, sorted(known))))
            raise InputError(
                f"{complaint} {name!r}.",
                (f"Did you mean {close}? " if close else "Check the spelling. ")
                + "With --fuse, names are those of the fused model.",
            )


@dataclass(frozen=True)
class KeptNode:
    name: str
    op: str
    reason: str  # blocked, normalisation, sizes, constant, range or error


@dataclass(frozen=True, kw_only=True)
class Halved:
    nodes: int  # now in fp16
    kept: tuple[KeptNode, ...]  # have an fp16 form, and stay float32
    clamped: tuple[str, ...]  # masks and guards against zero that were brought into range
    half_io: bool
    max_abs: float  # this and `change` are simulated, with true fp16 rounding
    change: float
    tolerance: float | None
    trials: int


def halve(model: ir.Model, request: Fp16Request, reference: Reference) -> tuple[ir.Model, Halved, Reference]:
    """The converted model, what was found, and the reference with inputs of the types that it takes."""
    request.require_names(model)
    model, clamped = _clamped(prepared(model), reference)
    converter = Converter(model, half_io=request.half_io)
    if not converter.operands:
        raise InputError("The model has no float32 node with an fp16 form.", "Leave out --fp16.")
    reasons = _hazards(model, request, reference)
    if request.half_io:
        reference = Reference([_half(frame) for frame in reference.frames], reference.results)
    nodes = {name_of(node): node for node in model.graph.all_nodes() if node.name in converter.operands}
    candidates = {name: node for name, node in nodes.items() if name not in reasons}
    trials = _Trials(converter, candidates, reference, request.tolerance)
    halved = trials.narrow()
    findings = Halved(
        nodes=len(halved),
        kept=tuple(
            KeptNode(name, node.op_type, reasons.get(name, "error"))
            for name, node in nodes.items()
            if name not in halved
        ),
        clamped=tuple(clamped),
        half_io=request.half_io,
        max_abs=max(frame.max_abs for frame in trials.latest),
        change=max(frame.change for frame in trials.latest),
        tolerance=request.tolerance,
        trials=trials.count,
    )
    return converter.convert(halved), findings, reference


def can_halve(model: ir.Model) -> bool:
    return bool(Converter(prepared(model)).operands)


def _clamped(model: ir.Model, reference: Reference) -> tuple[ir.Model, list[str]]:
    """Only if that leaves the float32 results alone."""
    copy = model.clone()
    names = clamp(copy, staying=set(hazards.normalisations(copy)))
    return (copy, names) if names and reference.change(session_of(copy))[0] <= TOLERANCE else (model, [])


def _hazards(model: ir.Model, request: Fp16Request, reference: Reference) -> dict[str, str]:
    found = {
        "blocked": request.blocked(model),
        "normalisation": hazards.normalisations(model),
        "sizes": hazards.size_arithmetic(model),
        "constant": hazards.around(unfit(model)),
        "range": hazards.around(hazards.overflowing(peaks(model, reference.frames))),
    }
    return {name_of(node): reason for reason in reversed(found) for node in found[reason]}


def _half(frame: Feed) -> Feed:
    with np.errstate(over="ignore"):
        return {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in frame.items()}


class _Trials:
    def __init__(
        self, converter: Converter, nodes: dict[str, ir.Node], reference: Reference, tolerance: float | None
    ) -> None:
        self._nodes = nodes
        self._converter, self._reference, self._tolerance = converter, reference, tolerance
        self._limit = tolerance or MOST_CHANGE
        self.count = 0
        self.latest: list[Errors] = []  # of every frame

    def narrow(self) -> list[str]:
        """The nodes that may be fp16. The search uses the worst frames, and the verdict all."""
        nodes = self._nodes
        halved, hard_frames = list(nodes), []
        layers = {name for name, node in nodes.items() if hazards.is_layer(node)}
        costs = {name: _NODE_COST + _weight_bytes(node) for name, node in nodes.items()}
        while True:
            self.latest = self._verdict(halved)
            scores = [self._score(frame) for frame in self.latest]
            if max(scores) <= self._limit:
                return halved
            hard_frames.append(scores.index(max(scores)))
            error = partial(self._error, hard_frames)
            if len(hard_frames) == 1:
                first = max(scores)
                log.warning(f"fp16 gives {self._worded(first)}; searching for nodes to keep in float32.")
            kept = set(halved)
            if error(frozenset()) <= self._limit:
                groups = [[name for name in halved if (name in layers) == wanted] for wanted in (False, True)]
                with progress("Searching", None):
                    kept = culprits(groups, costs, error, self._limit)
            halved = [name for name in halved if name not in kept]
            if not kept or not halved or (layers and layers.isdisjoint(halved)):
                raise self._failure(first)

    def _error(self, frames: list[int], halved: frozenset[str]) -> float:
        self.count += 1
        return max(map(self._score, errors(partial(self._board.run, halved), self._reference, frames)))

    @cached_property
    def _board(self) -> Switchboard:
        operands = {name: self._converter.operands[name] for name in self._nodes}
        return Switchboard(self._converter.convert(()), operands)

    def _verdict(self, halved: list[str]) -> list[Errors]:
        """Always from the converted model itself."""
        self.count += 1
        session = rounding_session(self._converter.convert(set(halved)))
        return errors(session.run, self._reference, range(len(self._reference.frames)))

    def _score(self, found: Errors) -> float:
        return found.change if self._tolerance is None else found.max_abs

    def _worded(self, score: float) -> str:
        if score == np.inf:
            return "NaN, infinity or another shape in an output"
        if self._tolerance is None:
            return f"a change of {score:.2g} of an output's RMS, over {self._limit:g}"
        return f"a difference of {score:.3g}, over the tolerance of {self._limit:g}"

    def _failure(self, score: float) -> CheckFailed:
        return CheckFailed(
            f"With true rounding, fp16 gives {self._worded(score)}. "
            "No choice of nodes was found that mends this and leaves any layer in fp16.",
            "Nothing was written. Give a larger --tolerance with --data, or leave out --fp16-io or --fp16.",
        )


def _weight_bytes(node: ir.Node) -> int:
    return sum(v.const_value.nbytes for v in node.inputs if v is not None and v.const_value is not None)
