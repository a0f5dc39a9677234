"""Readers for the files that TIDL's compiler writes. Each raises ValueError for a damaged file."""

import struct
from dataclasses import dataclass
from pathlib import Path

ALLOWED_NODES = "allowedNode.txt"
METADATA = "onnxrtMetaData.txt"
NET_SUFFIX = "_tidl_net.bin"
IO_SUFFIX = "_tidl_io_1.bin"
TEMP_DIR = "tempDir"

_HEADER = struct.Struct("<4i48xi")
_DEVICE_FLAG = 0x100
# Up to SDK 9.0 a memory plan opens with these values, and published ones take over 530 KiB.
_OLD_PLAN_START = struct.pack("<4i", 1000, 448, 64, 24)
_OLD_PLAN_BYTES = 512 * 1024
_SDK_9_0 = 0x20230802
# The table of the file's parts has a pointer, a size and an offset for the layers, the parameters, the memory
# plan and, from SDK 9.0 on, the compiled graph. The first size is at 96 in 8.6, 104 in 9.0 and 112 in 11.2.
_PART = struct.Struct("<2i8x")
_TABLE_STARTS = range(96, 129, 8)
_HEAD_BYTES = 256


# By file size, for inputs and then outputs: where the arrays of W, H, C, N, type, scale and name start.
_IO_LAYOUTS = {
    37256: ((520, 648, 776, 1032, 1928, 2440, 2568), (18952, 19080, 19208, 19464, 20232, 36872, 20488)),
    37272: ((536, 664, 792, 1048, 1944, 2456, 2584), (18968, 19096, 19224, 19480, 20248, 36888, 20504)),
    93976: ((536, 664, 792, 1304, 2200, 2712, 2840), (19224, 19736, 21272, 22296, 25368, 91928, 26392)),
    94616: ((536, 664, 792, 1304, 2200, 2712, 2840), (19352, 19864, 21400, 22424, 25496, 92056, 26520)),
    378392: (
        (2072, 2584, 3096, 5144, 8728, 10776, 11288),
        (77336, 79384, 85528, 89624, 101912, 368152, 106008),
    ),
}
IO_SIZES = tuple(_IO_LAYOUTS)
_TYPES = dict(
    enumerate(("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "uint64", "int64"))
)
_NAME_BYTES = 512


@dataclass(frozen=True, kw_only=True)
class NetHeader:
    version: int
    device: int  # 0 is the TDA4VM
    layers: int
    bits: int  # tensor_bits; single layers may be wider
    plan_offset: int  # 0 without a memory plan
    size: int
    least_size: int  # a file below this was cut short
    parameter_bytes: int | None  # None if the file has no table of its parts

    @property
    def has_small_overhead(self) -> bool:
        """Whether it is of a release whose published files hold under 4 MiB besides their parameters."""
        return self.version <= _SDK_9_0


def read_net_header(path: Path) -> NetHeader:
    size = path.stat().st_size
    with path.open("rb") as file:
        if size < _HEADER.size + 4:
            raise ValueError(f"it has only {size} bytes")
        version, device, layers, weight_bytes, plan = _HEADER.unpack(file.read(_HEADER.size))
        if version >> 24 != 0x20 or layers < 1 or weight_bytes not in (1, 2, 4) or plan < 0:
            raise ValueError("it does not start with a TIDL header")
        second_block = int.from_bytes(file.read(4), "little") if version == _SDK_9_0 else 0
        file.seek(0)
        parts = _parts(file.read(_HEAD_BYTES).ljust(_HEAD_BYTES, b"\0"), plan, 3 if version < _SDK_9_0 else 4)
        file.seek(plan)
        old_plan = version <= _SDK_9_0 and file.read(len(_OLD_PLAN_START)) == _OLD_PLAN_START
    return NetHeader(
        version=version,
        device=device & ~_DEVICE_FLAG,
        layers=layers,
        bits=8 * weight_bytes,
        plan_offset=plan,
        size=size,
        least_size=max(plan + (_OLD_PLAN_BYTES if old_plan else 1), second_block + 1, *map(sum, parts)),
        parameter_bytes=parts[1][0] if parts else None,
    )


def _parts(head: bytes, plan: int, count: int) -> list[tuple[int, int]]:
    """Sizes and offsets. The table moves between releases, so it is known by agreeing with the header."""
    for start in _TABLE_STARTS:
        parts = list(_PART.iter_unpack(head[start : start + count * _PART.size]))
        (layers_size, layers_offset), _, (_, plan_offset) = parts[:3]
        if layers_offset == 0 and 0 < layers_size <= plan == plan_offset:
            return parts
    return []


@dataclass(frozen=True)
class IoTensor:
    name: str
    shape: tuple[int, ...]  # N, C, H, W
    dtype: str
    scale: float


@dataclass(frozen=True)
class IoDescription:
    inputs: tuple[IoTensor, ...]
    outputs: tuple[IoTensor, ...]


def read_io(path: Path) -> IoDescription | None:
    """A subgraph's inputs and outputs, or None if the file's size is that of no known layout."""
    layout = _IO_LAYOUTS.get(path.stat().st_size)
    if layout is None:
        return None
    data = path.read_bytes()
    inputs, outputs = struct.unpack_from("<2i", data)
    return IoDescription(_tensors(data, inputs, layout[0]), _tensors(data, outputs, layout[1]))


def _tensors(data: bytes, count: int, starts: tuple[int, ...]) -> tuple[IoTensor, ...]:
    *numbers, scales, names = starts
    if not 1 <= count <= (numbers[1] - numbers[0]) // 4:
        raise ValueError(f"it counts {count} inputs or outputs")
    tensors = []
    for index in range(count):
        *sizes, kind = (struct.unpack_from("<i", data, start + 4 * index)[0] for start in numbers)
        (scale,) = struct.unpack_from("<f", data, scales + 4 * index)
        start = names + _NAME_BYTES * index
        name = data[start : start + _NAME_BYTES].partition(b"\0")[0].decode(errors="replace")
        tensors.append(IoTensor(name, tuple(reversed(sizes)), _TYPES.get(kind, "unknown"), scale))
    return tuple(tensors)


def read_allowed_nodes(path: Path) -> tuple[tuple[int, ...], ...]:
    """Per subgraph, the indices of its nodes in the graph as the runtime holds it."""
    numbers = map(int, path.read_bytes().split())
    try:
        subgraphs = [[next(numbers) for _ in range(next(numbers))] for _ in range(next(numbers))]
    except StopIteration:
        raise ValueError("it ends early") from None
    except ValueError:
        raise ValueError("it holds something other than whole numbers") from None
    return tuple(map(tuple, subgraphs))


@dataclass(frozen=True)
class Boundary:
    """A subgraph's file prefix, and the model's tensors at which it starts and ends."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Metadata:
    total_nodes: int
    subgraphs: tuple[Boundary, ...]


def read_metadata(path: Path) -> Metadata:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    table = {key: value for key, _, value in (line.partition("=") for line in lines)}

    def names(key: str) -> tuple[str, ...]:
        return tuple(filter(None, table[key].split(",")))

    try:
        subgraphs = tuple(
            Boundary(table[f"{k}:subGraphName"], names(f"{k}:inDataNames"), names(f"{k}:outDataNames"))
            for k in range(sum(key.endswith(":subGraphName") for key in table))
        )
        return Metadata(int(table["numGraphNodes"]), subgraphs)
    except KeyError as error:
        raise ValueError(f"it has no line {error}") from None
