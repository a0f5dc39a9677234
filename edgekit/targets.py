"""The releases of TI's SDK for the TDA4VM."""

import re
from dataclasses import dataclass, replace

from edgekit.errors import InputError

DEFAULT_SDK = "11.2"


@dataclass(frozen=True)
class Sdk:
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
        return "{}.{}".format(*self.release)

    @property
    def label(self) -> str:
        """What --sdk calls it."""
        return self.tools_tag if self.is_exact else self.name

    @property
    def python(self) -> str:
        """The version that TI builds its x86 wheel for."""
        return "3.6" if self.release < (9, 0) else "3.10"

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
    Sdk((11, 0), "11_00_08_00", "1.15", 19, 8, 0x20250630, 94616),
    Sdk((11, 2), "11_02_12_00", "1.15", 19, 8, 0x20260423, None),
    Sdk((11, 2), "11_02_14_00", "1.23", 19, 8, None, None),
)
_TAG = re.compile(r"(\d\d?)[._](\d\d?)[._](\d\d?)[._](\d\d?)(-rc\d+)?", re.ASCII)


def find_sdk(name: str) -> Sdk:
    """`name` is a release such as 11.0, or a tag of TI's tools such as 11_00_08_00."""
    if parts := _TAG.fullmatch(name):
        numbers = tuple(map(int, parts.groups()[:4]))
        tag = "_".join(f"{number:02}" for number in numbers) + (parts[5] or "")
        if known := [sdk for sdk in (*SDKS, *PATCHES) if sdk.release == numbers[:2]]:
            latest = [known[0], *(sdk for sdk in known if sdk.tools_tag <= tag)][-1]
            return replace(latest, tools_tag=tag, is_exact=True)
    for sdk in SDKS:
        if name in (sdk.name, "{:02}_{:02}_00".format(*sdk.release)):  # the latter is how a board writes it
            return sdk
    raise InputError(
        f"edgekit does not know SDK {name!r}.",
        f"Choose one of {', '.join(sdk.name for sdk in SDKS)}, or a patch tag such as 11_00_08_00.",
    )
