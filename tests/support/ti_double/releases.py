"""What differs between the releases of TI's tools."""

from typing import NamedTuple


class Release(NamedTuple):
    number: tuple[int, int]
    net_version: int
    io_size: int
    overhead: int = 2_960_384  # bytes of a net.bin with no parameters; only known for 8.6 and 9.0

    @property
    def onnxruntime(self):
        return "1.7.0" if self.number < (9, 1) else "1.14.0" if self.number < (10, 1) else "1.15.0"


RELEASES = {
    "8.2": Release((8, 2), 0x20211201, 37256, 563_266),
    "8.6": Release((8, 6), 0x20230208, 37256, 563_266),
    "9.0": Release((9, 0), 0x20230802, 37272),
    "9.2": Release((9, 2), 0x20240401, 93976),
    "10.0": Release((10, 0), 0x20240719, 94616),
    "10.1": Release((10, 1), 0x20241120, 94616),
    "11.0": Release((11, 0), 0x20250429, 94616),
    "11.1": Release((11, 1), 0x20250630, 94616),  # the io.bin size is a guess
    "11.2": Release((11, 2), 0x20251208, 378392),
}
