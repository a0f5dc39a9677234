"""One matrix product, over sizes, element types and providers."""

import math
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgekit.errors import CheckFailed, InputError
from edgekit.profiling.machine import Machine, Setup
from edgekit.profiling.operators import NodeTime
from edgekit.profiling.timing import (
    Latency,
    Refused,
    TookNoNode,
    on_provider,
    require_used,
    time_nodes,
    time_runs,
)
from edgekit.tensors import Feed

TYPES = {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "float8e4m3fn": TensorProto.FLOAT8E4M3FN,
    "float8e5m2": TensorProto.FLOAT8E5M2,
}
SIZES = ("64", "256", "1024")
_ALIASES = {
    "float8": ("float8e4m3fn", "float8e5m2"),
    "fp32": ("float32",),
    "fp16": ("float16",),
    "bf16": ("bfloat16",),
}
_MOST_ELEMENTS = 2**28  # of one matrix

Size = tuple[int, int, int]
Status = Literal["native", "upcast", "compiled", "unsupported"]


@dataclass(frozen=True, kw_only=True)
class GemmTime:
    provider: str
    type: str
    m: int
    n: int
    k: int
    status: Status
    reason: str = ""  # why it is not native
    latency: Latency | None = None
    gflops: float | None = None

    @property
    def size(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


def parse_sizes(texts: Sequence[str | int]) -> list[Size]:
    sizes = []
    for text in map(str, texts):
        found = re.fullmatch(r"([1-9]\d{0,8})(?:x([1-9]\d{0,8})x([1-9]\d{0,8}))?", text.lower())
        if not found:
            raise InputError(
                f"{text!r} is not a size.", "Write 256 for square matrices, or MxNxK: 1x1000x512."
            )
        m, n, k = map(int, found.groups(found[1]))
        if max(m * n, m * k, n * k) > _MOST_ELEMENTS:
            raise InputError(
                f"Size {text} is too large.", f"Keep each matrix within {_MOST_ELEMENTS:,} elements."
            )
        sizes.append((m, n, k))
    return list(dict.fromkeys(sizes))


def parse_types(texts: Sequence[str]) -> list[str]:
    names = [name for text in texts for name in _ALIASES.get(text.lower(), (text.lower(),))]
    if unknown := [name for name in names if name not in TYPES]:
        raise InputError(f"{unknown[0]!r} is not a type for --gemm.", f"Choose from {', '.join(TYPES)}.")
    return list(dict.fromkeys(names))


def time_gemm(machine: Machine, setup: Setup, kind: str, size: Size, runs: int, warmup: int) -> GemmTime:
    m, n, k = size
    result = partial(GemmTime, provider=setup.provider, type=kind, m=m, n=n, k=k)
    name, frame = f"a {kind} Gemm of {m}x{n}x{k}", _operands(kind, size)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(_model(kind, size), file := Path(folder, "gemm.onnx"))
        with machine.holding(file.parent, [file.name]) as there:
            opener = partial(on_provider, machine, name, f"{there}/{file.name}", setup)
            try:
                nodes = time_nodes(opener, [frame], 1, 0)
                require_used(setup.provider, nodes, name)
            except Refused as error:
                return result(status="unsupported", reason=error.reason)
            except TookNoNode:
                return result(status="unsupported", reason="The provider leaves it to the CPU")
            timings = time_runs(opener, [frame], runs, warmup)
    _require_product(frame, timings.outputs[0], f"{setup.provider} on {machine.host.name} got {name} wrong.")
    status, reason = _status(nodes)
    gflops = 2 * math.prod(size) / timings.latency.median_ms / 1e6
    return result(status=status, reason=reason, latency=timings.latency, gflops=gflops)


def _status(nodes: Sequence[NodeTime]) -> tuple[Status, str]:
    """The model has one node, so any other was put there by onnxruntime."""
    ops = {node.op for node in nodes}
    if "Cast" in ops:
        return "upcast", "onnxruntime has no kernel for this type, and computes in float32 between casts"
    if ops.isdisjoint({"Gemm", "GemmFloat8"}):
        return "compiled", "The provider compiles its own kernel, and does not tell in which type"
    return "native", ""


def _model(kind: str, size: Size) -> onnx.ModelProto:
    """A times B transposed, the only layout that float8 kernels take. ONNX's own Gemm has no float8."""
    (m, n, k), element = size, TYPES[kind]
    if kind.startswith("float8"):
        output, opsets = TensorProto.FLOAT, {"": 19, "com.microsoft": 1}
        node = helper.make_node(
            "GemmFloat8", "ab", "y", "gemm", domain="com.microsoft", transB=1, dtype=output
        )
    else:
        output, opsets = element, {"": 13}
        node = helper.make_node("Gemm", "ab", "y", "gemm", transB=1)
    value = helper.make_tensor_value_info
    inputs = [value("a", element, (m, k)), value("b", element, (n, k))]
    graph = helper.make_graph([node], "gemm", inputs, [value("y", output, (m, n))])
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    oldest = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    return helper.make_model(graph, opset_imports=imports, ir_version=oldest)


def _operands(kind: str, size: Size) -> Feed:
    """Halves from -1 to 1, which every type holds exactly."""
    (m, n, k), random = size, np.random.default_rng(0)
    levels = np.linspace(-1, 1, 5).astype(helper.tensor_dtype_to_np_dtype(TYPES[kind]))
    return {
        name: levels[random.integers(5, size=(rows, k), dtype=np.uint8)]
        for name, rows in (("a", m), ("b", n))
    }


def _require_product(frame: Feed, outputs: Feed, cause: str) -> None:
    """One row is enough to show a run that computes nothing. A bfloat16 result does not come back."""
    if outputs:
        expected = frame["b"].astype(np.float32) @ frame["a"][0].astype(np.float32)
        if not np.linalg.norm(outputs["y"][0] - expected) <= 0.1 * np.linalg.norm(expected):
            raise CheckFailed(cause, "No latency is given. Check that build of onnxruntime and its drivers.")
