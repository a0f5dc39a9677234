"""The releases of TI's SDK for the TDA4VM."""

from dataclasses import dataclass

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

    @property
    def name(self) -> str:
        return "{}.{}".format(*self.release)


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


def find_sdk(name: str) -> Sdk:
    for sdk in SDKS:
        if name == sdk.name:
            return sdk
    raise InputError(
        f"edgekit does not know SDK {name!r}.", f"Choose one of {', '.join(sdk.name for sdk in SDKS)}."
    )
