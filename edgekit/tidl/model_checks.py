"""Checks that artifacts fit the ONNX model beside them."""

import math
from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from edgekit.tidl.artifact_checks import Artifacts
from edgekit.tidl.artifacts import NET_SUFFIX, NetHeader
from edgekit.tidl.faults import Findings

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_SPARE_BYTES = 8 << 20  # for what TIDL adds, such as a detector's priors, or an old release's whole overhead
_TABLE_BYTES = 2 << 16  # a 16-bit lookup table, which any node might become


def check_model(path: Path, artifacts: Artifacts, findings: Findings) -> None:
    if artifacts.metadata is None or not artifacts.subgraphs:
        return
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except DecodeError:
        findings.fault("file-damaged", f"{path.name} is not an ONNX model.")
        return
    boundaries = artifacts.metadata.subgraphs
    ends = [name for boundary in boundaries for name in boundary.outputs]
    produced = {name for node in graph.node for name in node.output}
    if absent := [name for name in ends if name not in produced]:
        findings.fault(
            "wrong-model", f"The artifacts compute {absent[0]!r}, which {path.name} does not have."
        )
        return
    _check_input_sizes(path, graph, artifacts, findings)
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    for boundary, subgraph in zip(boundaries, artifacts.subgraphs, strict=True):
        nodes = _between(graph, boundary.inputs, boundary.outputs)
        weights = {name for node in nodes if node.op_type in _WEIGHTED for name in node.input[1:2]}
        if subgraph.net:
            count = sum(sizes.get(name, 0) for name in weights)
            others = sum(sizes.get(name, 0) for node in nodes for name in node.input if name not in weights)
            besides = 4 * others + _TABLE_BYTES * len(nodes) + _SPARE_BYTES
            _check_size(subgraph.name + NET_SUFFIX, subgraph.net, count, besides, findings)
    needed = [name for boundary in boundaries for name in boundary.inputs]
    if on_arm := _between(graph, ends, needed + [output.name for output in graph.output]):
        shown = ", ".join(f"{node.name or node.output[0]} ({node.op_type})" for node in on_arm[:8])
        more = f" and {len(on_arm) - 8} more" if len(on_arm) > 8 else ""
        findings.notes.append(f"Outside the subgraphs in {path.name}: {shown}{more}.")


def _check_input_sizes(path: Path, graph: onnx.GraphProto, artifacts: Artifacts, findings: Findings) -> None:
    """Tensor names often survive an export at another resolution. TIDL may reorder the axes."""
    shapes = {value.name: [d.dim_value for d in value.type.tensor_type.shape.dim] for value in graph.input}
    for tensor in (tensor for part in artifacts.subgraphs if part.io for tensor in part.io.inputs):
        shape = shapes.get(tensor.name, [])
        if (
            len(shape) == 4
            and shape[0] == 1
            and all(shape)
            and math.prod(shape) != math.prod(tensor.shape[1:])
        ):
            findings.fault(
                "wrong-model",
                f"The artifacts take {tensor.name!r} as {list(tensor.shape)}, and {path.name} as {shape}.",
            )
            return


def _between(graph: onnx.GraphProto, starts: Iterable[str], ends: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that compute `ends` from `starts`. Names serve where TIDL's node indices cannot."""
    known = {*starts, ""}
    needed, nodes = set(ends) - known, []
    for node in reversed(graph.node):
        if node.op_type not in ("Constant", "Shape") and needed.intersection(node.output):
            nodes.append(node)
            needed |= set(node.input) - known
    return nodes[::-1]


def _check_size(name: str, net: NetHeader, weights: int, besides: int, findings: Findings) -> None:
    """`besides` is the most bytes that the parameters other than the weights can take."""
    # A newer file without the table can hold tens of MB besides, so its size says nothing of float.
    stored = net.parameter_bytes or (net.size if net.has_small_overhead else 0)
    if net.least_size <= net.size < weights * net.bits // 8:
        findings.fault(
            "truncated", f"{name} has {net.size:,} bytes for {weights:,} weights of {net.bits} bits."
        )
    # Size points to float only where 16-bit weights and all the rest together could not explain it.
    elif net.bits < 32 and stored >= 4 * weights > 2 * weights + besides:
        findings.fault(
            "float-net",
            f"{name} has {stored:,} bytes for {weights:,} weights: the size of float, "
            f"though its header says {net.bits} bits.",
        )
