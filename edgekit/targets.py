"""The releases of TI's SDK for the TDA4VM."""

import re
from dataclasses import dataclass, replace

from edgekit.errors import InputError

DEFAULT_SDK = "11.2"


@dataclass(frozen=True)
class Sdk:
    # The release of the tools, which decides what TIDL does with a model. The board's can be older: `boards`.
    release: tuple[int, int]
    tools_tag: str
    onnxruntime: str
    max_opset: int
    max_ir_version: int
    net_version: int | None  # what net.bin starts with; None where no source tells
    io_size: int | None  # bytes of an io.bin
    is_exact: bool = False  # named by a tag, and not only by its release

    @property
    def name(self) -> str:
        """The tools' release, with a third number only for an update of the SDK, such as 11.2.1."""
        return _UPDATES.get(self.tools_tag) or "{}.{}".format(*self.release)

    @property
    def label(self) -> str:
        """What --sdk calls it."""
        return self.tools_tag if self.is_exact else self.name

    @property
    def python(self) -> str:
        """The version that TI builds its x86 wheel for."""
        return "3.6" if self.release < (9, 0) else "3.10"

    @property
    def boards(self) -> tuple[str, ...]:
        """What a board for these tools may call its SDK. Firmware patches do not change that name."""
        updates = [
            sdk.name for sdk in PATCHES if (sdk.release, sdk.onnxruntime) == (self.release, self.onnxruntime)
        ]
        return tuple(dict.fromkeys(("{}.{}".format(*self.release), *updates, *self.earlier_boards)))

    @property
    def earlier_boards(self) -> tuple[str, ...]:
        """The older SDKs that these tools serve once the board has TI's firmware patch of the same tag."""
        return _BACKWARD.get(self.tools_tag, ())

    @property
    def firmware(self) -> str | None:
        """What the tools must be told, or else they write for their release's first firmware."""
        return _FIRMWARE.get(self.tools_tag)

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.tools_tag != _FOR_J722S:
            return ()
        return (f"TI offers tools {_FOR_J722S} for the J722S only. For a TDA4VM, use --sdk 11.2 or 11.2.1.",)

    def reads(self, tools: "Sdk") -> bool:
        """Whether a board of this SDK loads what `tools` write, as far as is known."""
        if self.net_version and tools.net_version:
            return self.net_version == tools.net_version
        return (self.release, self.onnxruntime) == (tools.release, tools.onnxruntime)


# From edgeai-tidl-tools' version table, TIDL's headers and published artifacts.
SDKS = (
    Sdk((8, 2), "08_02_00_01-rc1", "1.7", 13, 7, 0x20211201, 37256),
    Sdk((8, 6), "08_06_00_02", "1.7", 13, 7, 0x20230208, 37256),
    Sdk((9, 0), "09_00_00_06", "1.7", 13, 7, 0x20230802, 37272),
    Sdk((9, 1), "09_01_00_02", "1.14", 18, 8, None, None),
    Sdk((9, 2), "09_02_06_00", "1.14", 18, 8, 0x20240401, 93976),
    Sdk((10, 0), "10_00_02_00", "1.14", 18, 8, 0x20240719, 94616),
    Sdk((10, 1), "10_01_00_02", "1.15", 19, 8, 0x20241120, 94616),
    Sdk((11, 0), "11_00_06_00", "1.15", 19, 8, 0x20250429, 94616),
    Sdk((11, 1), "11_01_06_00", "1.15", 19, 8, 0x20250630, None),
    Sdk((11, 2), "11_02_04_00", "1.15", 19, 8, 0x20251208, 378392),
)
# The patches at which the files' format or the runtime changes. Each holds until the next of its release.
PATCHES = (
    Sdk((11, 0), "11_00_07_00", "1.15", 19, 8, None, 94616),
    Sdk((11, 0), "11_00_08_00", "1.15", 19, 8, 0x20250630, 94616),
    Sdk((11, 2), "11_02_12_00", "1.15", 19, 8, 0x20260423, None),
    Sdk((11, 2), "11_02_13_00", "1.23", 19, 8, None, None),
    Sdk((11, 2), "11_02_16_00", "1.23", 19, 8, None, None),
)
_UPDATES = {"11_02_16_00": "11.2.1"}
_FOR_J722S = "11_02_12_00"
_BACKWARD = {
    **dict.fromkeys(("10_00_03_00", "10_00_05_00", "10_00_07_00"), ("9.2",)),
    "10_01_03_00": ("10.0",),
    "11_00_07_00": ("10.1",),
    **dict.fromkeys(("11_01_05_00", "11_01_07_00"), ("11.0",)),
    **dict.fromkeys(("11_02_05_00", "11_02_07_00", "11_02_13_00"), ("11.1", "11.0")),
    "11_02_17_00": ("11.1",),
}
# TI's option table names one patched firmware for all of 10.0. The 11.2 tools assume their own.
_FIRMWARE = {
    **{tag: tag for tag in ("09_02_07_00", "09_02_09_00", "10_01_04_00")},
    **{f"10_00_0{patch}_00": "10_00_04_00" for patch in range(3, 9)},
}
_NAMED = {sdk.name: sdk for sdk in (*SDKS, *(sdk for sdk in PATCHES if sdk.tools_tag in _UPDATES))}
_NUMBERS = re.compile(r"(\d\d?)[._](\d\d?)[._](\d\d?)(?:[._](\d\d?)(-rc\d+)?)?", re.ASCII)


def find_sdk(name: str) -> Sdk:
    """`name` is an SDK, as 11.2.1 or as a board's 11_02_01, or a tag of TI's tools such as 11_00_08_00."""
    if found := _NAMED.get(name) or _numbered(name):
        return found
    raise InputError(
        f"edgekit does not know SDK {name!r}.",
        f"Choose one of {', '.join(_NAMED)}, or a patch tag such as 11_00_08_00.",
    )


def _numbered(name: str) -> Sdk | None:
    if not (parts := _NUMBERS.fullmatch(name)):
        return None
    major, minor, patch = map(int, parts.groups()[:3])
    named = _NAMED.get(f"{major}.{minor}.{patch}" if patch else f"{major}.{minor}")
    if parts[4] is None:
        return named
    tag = f"{major:02}_{minor:02}_{patch:02}_{int(parts[4]):02}{parts[5] or ''}"
    # An SDK's full number, as 11.02.01.03, looks like a tag. From 9.2 on, no patch is numbered so low.
    if named and named.release >= (9, 2) and tag != named.tools_tag:
        return named
    known = [sdk for sdk in (*SDKS, *PATCHES) if sdk.release == (major, minor)]
    if not known:
        return None
    latest = [known[0], *(sdk for sdk in known if sdk.tools_tag <= tag)][-1]
    return replace(latest, tools_tag=tag, is_exact=True)


def sdk_with_runtime(board: str, onnxruntime: str) -> Sdk | None:
    """The tools for a board that calls its SDK `board`: its own, or the newest that bring that runtime."""
    candidates = (*_NAMED.values(), *map(find_sdk, reversed(_BACKWARD)))
    return next((sdk for sdk in candidates if board in sdk.boards and sdk.onnxruntime == onnxruntime), None)


def release_of(version: str) -> str | None:
    """The release of a tag such as 09_02_06_00, or of a number such as 9.2 or 11_02_01."""
    if known := known_sdk(version):
        return known.name
    numbers = re.match(r"(\d+)[._](\d+)", version)
    return f"{int(numbers[1])}.{int(numbers[2])}" if numbers else None


def known_sdk(version: str) -> Sdk | None:
    try:
        return find_sdk(version)
    except InputError:
        return None
