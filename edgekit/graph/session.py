"""Running a graph in onnxruntime on this machine."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import onnxruntime as ort

from edgekit.bundle import Feed
from edgekit.errors import InputError

if TYPE_CHECKING:
    import onnx

T = TypeVar("T")
R = TypeVar("R")
WORKERS = min(os.cpu_count() or 1, 4)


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


def _refusal(verb: str, error: Exception) -> InputError:
    return InputError(
        f"onnxruntime cannot {verb} the model: {str(error).strip()}",
        "Check that the model runs in onnxruntime at this input size, or export it again.",
    )
