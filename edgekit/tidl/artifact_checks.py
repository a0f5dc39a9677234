"""Checks that a folder of TIDL's artifacts is whole, quantized and able to run on a TDA4VM."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from edgekit.targets import PATCHES, SDKS, Sdk, find_sdk
from edgekit.tidl.artifacts import (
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
from edgekit.tidl.faults import Findings

T = TypeVar("T")
_RELEASES = {sdk.net_version: sdk for sdk in (*PATCHES, *SDKS) if sdk.net_version}
_SHARED_FORMATS = {("11.0", "11.1")}  # patched 11.0 tools write the files of 11.1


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
