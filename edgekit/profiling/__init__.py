"""Latency and time by operator, here or on a board. A profile needs runs that computed something."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from edgekit.boards.sdk import check_match
from edgekit.errors import CheckFailed, InputError
from edgekit.graph.session import Session
from edgekit.profiling.gemm import GemmTime
from edgekit.profiling.machine import Board, Machine, Setup
from edgekit.profiling.operators import NodeTime, OperatorTime, operator_times
from edgekit.profiling.subjects import Subject
from edgekit.profiling.timing import (
    Latency,
    Opener,
    on_accelerator,
    on_provider,
    require_used,
    time_nodes,
    time_runs,
)
from edgekit.remote import ACCELERATOR, CPU
from edgekit.tensors import Array, Feed

_FEWEST_FOR_SPREAD, _WIDEST_SPREAD = 10, 1.5
Place = Literal["host", "sim", "board", "board-cpu"]
_PLACES: dict[Place, str] = {
    "host": "{}",
    "sim": "{}, running the simulation",
    "board": "the board {}, with TIDL",
    "board-cpu": "the Arm cores of {}",
}


@dataclass(frozen=True, kw_only=True)
class ModelProfile:
    name: str
    path: Path
    on: Place
    measured_on: str  # `on`, in words
    provider: str
    optimization: str
    data: Path | None  # None for a random frame
    shapes: dict[str, tuple[int, ...]]  # of the first frame
    latency: Latency
    runs_ms: tuple[float, ...]
    operators: tuple[OperatorTime, ...]  # these two from another session, with the profiler on
    nodes: tuple[NodeTime, ...]
    warnings: tuple[str, ...]


def profile_model(machine: Machine, subject: Subject, setup: Setup, runs: int, warmup: int) -> ModelProfile:
    name, bundle, frames = subject.name, subject.bundle, subject.frames
    warnings = list(subject.warnings)
    on: Place = "board-cpu" if isinstance(machine, Board) else "sim" if bundle else "host"
    if bundle:  # as `eval` and the bundle's infer.py run it
        setup = replace(setup, optimization="none")
    if isinstance(machine, Board) and bundle and subject.model is None:
        warnings += check_match(machine.facts, machine.settings, bundle.manifest.tools)
        on, setup = "board", replace(setup, provider=ACCELERATOR)
    with machine.holding(subject.folder, subject.files) as there:
        if bundle and on == "board":
            opener: Opener = partial(on_accelerator, machine, bundle, there, setup.threads)
        else:
            opener = partial(on_provider, machine, name, f"{there}/{subject.model}", setup)
        nodes = time_nodes(opener, frames, runs, warmup)
        if on != "board":  # there, each run's own time stamps show that TIDL took part
            require_used(setup.provider, nodes, name)
        timings = time_runs(opener, frames, runs, warmup)
    where = _PLACES[on].format(machine.host.name) + ", running the simulation" * (
        on == "board-cpu" and bool(bundle)
    )
    warnings += _output_doubts(subject, timings.outputs, where)
    warnings += _doubts(subject, setup.provider, nodes)
    if runs >= _FEWEST_FOR_SPREAD and timings.latency.p90_ms > _WIDEST_SPREAD * timings.latency.median_ms:
        warnings.append(f"The runs of {name} vary widely. Is {machine.host.name} busy with other work?")
    if timings.unknown_options:
        warnings.append(f"{setup.provider} may have ignored {', '.join(timings.unknown_options)}.")
    if on == "board" and timings.latency.split is None:
        warnings.append(f"TIDL's time stamps do not fit the runs of {name}, so its latency is not split.")
    return ModelProfile(
        name=name,
        path=subject.path,
        on=on,
        measured_on=where,
        provider=setup.provider,
        optimization=setup.optimization,
        data=subject.data,
        shapes={key: array.shape for key, array in frames[0].items()},
        latency=timings.latency,
        runs_ms=timings.runs_ms,
        operators=operator_times(nodes),
        nodes=nodes,
        warnings=tuple(warnings),
    )


def _doubts(subject: Subject, provider: str, nodes: Sequence[NodeTime]) -> Iterator[str]:
    name, counts = subject.name, Counter(node.provider for node in nodes)
    if subject.bundle and subject.model:
        yield f"For {name}, sim.onnx was timed, which says nothing about the accelerator."
    if len({tuple(array.shape for array in frame.values()) for frame in subject.frames}) > 1:
        yield f"The frames of {name} differ in size, and its figures mix them."
    if not nodes:
        yield f"The profiler recorded no node of {name}. If it has long loops, lower --warmup."
    if provider not in (CPU, ACCELERATOR) and counts[CPU]:
        yield f"{provider} left {counts[CPU]} of the {len(nodes)} nodes of {name} to the CPU."
    if casts := sum(node.name.startswith("InsertedPrecisionFreeCast") for node in nodes):
        yield f"onnxruntime added {casts} Cast node(s) to {name}, to compute float16 nodes in float32."


def _output_doubts(subject: Subject, outputs: Sequence[Feed], where: str) -> Iterator[str]:
    """A run that computes nothing can be very fast. The float model tells whether its result is right."""
    flaws = {name: flaw for name in outputs[0] if (flaw := _flaw([frame[name] for frame in outputs]))}
    if not flaws:
        return
    try:
        expected = list(map(Session(subject.reference).run, subject.frames[: len(outputs)]))
    except InputError:  # it may need custom operators, or another provider
        expected = []
    for name, flaw in flaws.items():
        found = f"Output {name} of {subject.name} {flaw}"
        if expected and _flaw([frame[name] for frame in expected]) != flaw:
            raise CheckFailed(
                f"{found} on {where}, unlike {subject.reference.name} on this machine's CPU. "
                "No latency is given.",
                "Find the cause with `edgekit eval`."
                if subject.bundle
                else "Check the model's types and the provider.",
            )
        yield f"{found}, so the time may not be typical."


def _flaw(arrays: Sequence[Array]) -> str | None:
    if any(np.isnan(array).any() for array in arrays):
        return "holds NaN"
    return "is all zeros" if any(a.size for a in arrays) and not any(a.any() for a in arrays) else None


@dataclass(frozen=True, kw_only=True)
class ProfileResult:
    ok: bool = True
    machine: str  # "this machine", or the board's name
    onnxruntime: str  # the version there
    runs: int
    warmup: int
    threads: int | None  # None leaves it to onnxruntime
    models: tuple[ModelProfile, ...]
    gemm: tuple[GemmTime, ...]
    files: tuple[Path, ...]
