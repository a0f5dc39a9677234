"""Checks that TIDL's artifacts are whole, quantized, for a TDA4VM, and of the model beside them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import onnx
from google.protobuf.message import DecodeError

from edgekit.targets import PATCHES, SDKS, Sdk, find_sdk
from edgekit.tidl.artifacts import Findings
from edgekit.tidl.artifacts.readers import (
    ALLOWED_NODES,
    IO_SIZES,
    IO_SUFFIX,
    METADATA,
    NET_SUFFIX,
    TEMP_DIR,
    IoDescription,
    Metadata,
    NetHeader,
    read_allowed_nodes,
    read_io,
    read_metadata,
    read_net_header,
)

T = TypeVar("T")
_RELEASES = {sdk.net_version: sdk for sdk in (*PATCHES, *SDKS) if sdk.net_version}
_SHARED_FORMATS = {("11.0", "11.1")}  # patched 11.0 tools write the files of 11.1
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_SPARE_BYTES = 8 << 20  # for what TIDL adds, such as a detector's priors, or an old release's whole overhead
_TABLE_BYTES = 2 << 16  # a 16-bit lookup table, which any node might become


@dataclass(frozen=True)
class Subgraph:
    name: str
    net: NetHeader | None
    io: IoDescription | None


@dataclass(frozen=True)
class Artifacts:
    """What could be read of a folder."""

    subgraphs: tuple[Subgraph, ...] = ()
    nodes: tuple[tuple[int, ...], ...] | None = None
    metadata: Metadata | None = None
    wanted: Sdk | None = None  # it tells apart the releases that share a format

    @property
    def nets(self) -> list[NetHeader]:
        return [subgraph.net for subgraph in self.subgraphs if subgraph.net]

    @property
    def sdk(self) -> Sdk | None:
        versions = {net.version for net in self.nets}
        if self.wanted and versions == {self.wanted.net_version}:
            return self.wanted
        return _RELEASES.get(versions.pop()) if len(versions) == 1 else None


def check_artifacts(
    folder: Path, findings: Findings, *, bits: int | None, sdk: str | None, onnx_route: bool
) -> Artifacts:
    """`bits` and `sdk` are what was asked for, if known. Only the ONNX route writes metadata."""
    present = _subgraph_names(folder)
    if not present and not any((folder / name).exists() for name in (ALLOWED_NODES, METADATA, TEMP_DIR)):
        findings.fault("no-artifacts", f"{folder} holds no TIDL artifacts.")
        return Artifacts()
    nodes = _read(read_allowed_nodes, folder / ALLOWED_NODES, "file-missing", findings)
    metadata = None
    if onnx_route or (folder / METADATA).exists():
        metadata = _read(read_metadata, folder / METADATA, "file-missing", findings)
    else:
        findings.notes.append(f"There is no {METADATA}: right for TFLite, but onnxruntime needs it.")
    names = [part.name.replace("/", "_") for part in metadata.subgraphs] if metadata else present
    if nodes is not None and not any(nodes):
        findings.fault("nothing-offloaded", f"{ALLOWED_NODES} lists no node: all would run on the Arm cores.")
        return Artifacts((), nodes, metadata)
    if not present and (folder / TEMP_DIR).is_dir() and _subgraph_names(folder / TEMP_DIR):
        findings.fault(
            "calibration-unfinished",
            f"There are .bin files only in {TEMP_DIR}: calibration never reached its last frame.",
        )
        return Artifacts(tuple(Subgraph(name, None, None) for name in names), nodes, metadata)
    if nodes is not None and len(nodes) != len(names):
        unlisted = "net-missing" if len(nodes) > len(names) else "leftover-files"
        findings.fault(
            "file-damaged" if metadata else unlisted,
            f"{ALLOWED_NODES} lists {len(nodes)} subgraph(s), "
            f"but {METADATA if metadata else 'the folder'} has {len(names)}.",
        )
    if leftovers := [name for name in present if name not in names]:
        findings.fault("leftover-files", f"These .bin files belong to no subgraph: {', '.join(leftovers)}.")
    subgraphs = tuple(_check_subgraph(folder, name, findings) for name in names)
    artifacts = Artifacts(subgraphs, nodes, metadata, find_sdk(sdk) if sdk else None)
    _check_bits(artifacts, bits, findings)
    _check_release(artifacts, sdk, findings)
    return artifacts


def _subgraph_names(folder: Path) -> list[str]:
    files = [path.name for path in folder.glob("*.bin") if not path.name.startswith("._")]
    ends = (NET_SUFFIX, IO_SUFFIX)
    return sorted({name.removesuffix(end) for name in files for end in ends if name.endswith(end)})


def _read(reader: Callable[[Path], T], path: Path, code_if_missing: str, findings: Findings) -> T | None:
    try:
        if path.is_file():
            return reader(path)
        findings.fault(code_if_missing, f"{path.name} is missing.")
    except ValueError as error:
        findings.fault("file-damaged", f"{path.name} is damaged: {error}.")
    return None


def _check_subgraph(folder: Path, name: str, findings: Findings) -> Subgraph:
    net_path, io_path = folder / (name + NET_SUFFIX), folder / (name + IO_SUFFIX)
    net = _read(read_net_header, net_path, "net-missing", findings)
    io = _read(read_io, io_path, "io-missing", findings)
    if net:
        _check_net(net_path.name, net, findings)
    if io_path.is_file():
        _check_io_size(io_path, _RELEASES.get(net.version) if net else None, findings)
    return Subgraph(name, net, io)


def _check_net(name: str, net: NetHeader, findings: Findings) -> None:
    if net.bits == 32:
        findings.fault("float-net", f"{name} holds float weights, which run only on a PC.")
    if net.device != 0:
        findings.fault("wrong-device", f"{name} is for TIDL's device {net.device}; the TDA4VM is 0.")
    if net.plan_offset == 0:
        findings.fault("no-memory-plan", f"{name} has no memory plan, so it runs only in host emulation.")
    if net.size < net.least_size:
        findings.fault("truncated", f"{name} has {net.size:,} bytes and needs at least {net.least_size:,}.")


def _check_io_size(path: Path, sdk: Sdk | None, findings: Findings) -> None:
    size = path.stat().st_size
    if sdk and sdk.io_size and size != sdk.io_size:
        findings.fault(
            "truncated" if size < sdk.io_size and size not in IO_SIZES else "release-mismatch",
            f"{path.name} has {size:,} bytes; its net is from SDK {sdk.name}, which needs {sdk.io_size:,}.",
        )
    elif size < min(IO_SIZES):
        findings.fault("truncated", f"{path.name} has only {size:,} bytes.")
    elif size not in IO_SIZES:
        findings.notes.append(
            f"The layout of {path.name} ({size:,} bytes) is unknown, so it was not checked."
        )


def _check_bits(artifacts: Artifacts, wanted: int | None, findings: Findings) -> None:
    found = {net.bits for net in artifacts.nets} - {32}
    if wanted and found - {wanted}:
        findings.fault("wrong-bits", f"The weights have {max(found - {wanted})} bits, not {wanted}.")
    elif len(found) > 1:
        findings.fault("wrong-bits", "Some subgraphs have 8 bits and some 16, which no single compile gives.")


def _check_release(artifacts: Artifacts, wanted: str | None, findings: Findings) -> None:
    versions = sorted({f"{net.version:#x}" for net in artifacts.nets})
    sdk = artifacts.sdk
    if len(versions) > 1:
        findings.fault("release-mismatch", f"The subgraphs are of several releases: {', '.join(versions)}.")
    elif versions and sdk is None:
        findings.notes.append(f"The release of net version {versions[0]} is unknown.")
    elif sdk and wanted and not _suits(sdk, find_sdk(wanted)):
        findings.fault(
            "release-mismatch",
            f"SDK {sdk.name} wrote the artifacts, as {sdk.tools_tag} does; the bundle is for {wanted}.",
        )


def _suits(writer: Sdk, wanted: Sdk) -> bool:
    if wanted.net_version is None:
        return writer.net_version in _possible_formats(wanted)
    return wanted.reads(writer) or (wanted.label, writer.name) in _SHARED_FORMATS


def _possible_formats(sdk: Sdk) -> list[int]:
    """The known formats of its release, but for those that an earlier patch has left behind."""
    line = [known for known in (*SDKS, *PATCHES) if known.release == sdk.release]
    reached = max((known.net_version or 0 for known in line if known.tools_tag <= sdk.tools_tag), default=0)
    return [known.net_version for known in line if known.net_version and known.net_version >= reached]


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
