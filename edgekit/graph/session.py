"""Running a graph in onnxruntime on this machine, and checking that an edit left its results alone."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from edgekit.errors import InputError
from edgekit.metrics import Difference
from edgekit.tensors import Array, Feed, TensorSpec, are_large

if TYPE_CHECKING:
    import onnx

T = TypeVar("T")
R = TypeVar("R")
TOLERANCE = 1e-3  # of an output's RMS: above float32's reordering noise, 60 dB below the signal
_STEP_OF_A_SCORE = 2.0**-22  # onnxruntime's Sigmoid is no finer near 0 than near 1


def _usable_cores() -> int:
    """A container may see all the machine's cores, and have time for only a few."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


CORES = _usable_cores()
WORKERS = min(CORES, 4)


class Session:
    """Runs each node as written, so Q/DQ pairs round alike on every host.

    `fast` allows float fusions, though never integer kernels, and uses one thread so that
    `in_parallel` can run several frames at once. `frugal` gives memory back after each run.
    `library` holds custom operators.
    """

    def __init__(
        self,
        model: "Path | onnx.ModelProto",
        *,
        fast: bool = False,
        frugal: bool = False,
        library: str | None = None,
    ) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = not (fast or frugal)  # fast results outlive their session
        if library:
            options.register_custom_ops_library(library)
        if fast:
            options.add_session_config_entry("session.disable_quant_qdq", "1")
            options.intra_op_num_threads = 1
        else:
            options.intra_op_num_threads = CORES
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        source = str(model) if isinstance(model, Path) else model.SerializeToString()
        try:
            self._session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise _refusal("load", error) from error
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [value.name for value in self._session.get_outputs()]

    def run(self, feed: Feed) -> Feed:
        given = {name: feed[name] for name in self._inputs}
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, given), strict=True))
        except Exception as error:
            raise _refusal("run", error) from error


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on all cores, in order, with few results waiting in memory."""
    with ThreadPoolExecutor(WORKERS) as pool:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > WORKERS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


class Shared(Generic[T, R]):
    """Many short jobs. Idle cores start on them at once, and whoever wants the results joins in."""

    def __init__(self, work: Callable[[T], R], items: Sequence[T], helpers: int = WORKERS - 1) -> None:
        self._work, self._left = work, deque(enumerate(items))
        self._done: dict[int, R] = {}
        self._helping = [_helpers(os.getpid()).submit(self._take_turns) for _ in range(helpers)]

    def results(self) -> list[R]:
        self._take_turns()
        for helper in self._helping:
            if not helper.cancel():
                helper.result()
        done, self._done = self._done, {}  # a cancelled helper stays queued, and must not keep these alive
        return [done[index] for index in range(len(done))]

    def _take_turns(self) -> None:
        while True:
            try:
                index, item = self._left.popleft()
            except IndexError:
                return
            self._done[index] = self._work(item)


def in_shares(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return Shared(work, items).results()


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since a fork keeps no threads."""
    return ThreadPoolExecutor(max(WORKERS - 1, 1))


def mapper_for(tensors: Iterable[TensorSpec]) -> Callable[..., Iterator[Any]]:
    """Frames go one at a time if each makes tensors that are large."""
    return map if are_large(tensors) else in_parallel


def _refusal(verb: str, error: Exception) -> InputError:
    return InputError(
        f"onnxruntime cannot {verb} the model: {str(error).strip()}",
        "Check that the model runs in onnxruntime at this input size, or export it again.",
    )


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
    if finite.all() and wanted.min(initial=0) >= 0 and abs(wanted - got).max(initial=0) <= _STEP_OF_A_SCORE:
        return 0.0
    found = Difference.between(wanted[finite], got[finite])
    return float(np.sqrt(found.noise / max(found.signal, 1e-30)))
