"""Arrays in .npy and .npz files, read a row at a time and never through pickle."""

import math
import shutil
import struct
import tempfile
import threading
import tokenize
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from edgekit.bundle import Array
from edgekit.errors import InputError

MAX_UNPACKED_BYTES = 64 << 30
_ZIP_NAME_LENGTHS = struct.Struct("<26xHH")  # a member's local header, which its name and extras follow
_DAMAGE = (
    ValueError,
    EOFError,
    SyntaxError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class StoredArray:
    """An array on disk. Between reads it holds no memory and no open file."""

    def __init__(self, path: Path, file: IO[bytes], size: int, member: zipfile.ZipInfo | None) -> None:
        self.path, self._member = path, member
        old = npy_format.read_magic(file) == (1, 0)
        header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        self.shape, self._fortran, self.dtype = header(file)
        self._header_size = file.tell()
        needed = self._header_size + math.prod(self.shape) * self.dtype.itemsize
        if not self.dtype.hasobject and (size < needed or min(self.shape, default=0) < 0):
            raise ValueError("the file is shorter than its header says")
        self._lock = threading.Lock()
        self._location = None if member else (path, 0)

    def whole(self) -> Array:
        with _reading(self.path), self._open() as file:
            return np.asarray(npy_format.read_array(file, allow_pickle=False))

    def row(self, index: int) -> Array:
        with self._lock, _reading(self.path):
            path, start = self._location = self._location or self._locate()
        # A map that stayed open would keep every page that was read.
        offset = start + self._header_size
        with _reading(self.path):
            mapped = np.memmap(path, self.dtype, "r", offset, self.shape, "F" if self._fortran else "C")
        return np.array(mapped[index])

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            if self._member is None:
                yield file
            else:
                with zipfile.ZipFile(file) as archive, archive.open(self._member) as member:
                    yield member

    def _locate(self) -> tuple[Path, int]:
        """Where a member's plain bytes lie. Reading it through once has zipfile test its checksum."""
        assert self._member
        with self._open() as member:
            if self._member.compress_type != zipfile.ZIP_STORED:
                with tempfile.NamedTemporaryFile(prefix="edgekit-", suffix=".npy", delete=False) as unpacked:
                    weakref.finalize(self, Path(unpacked.name).unlink, missing_ok=True)
                    shutil.copyfileobj(member, unpacked)
                return Path(unpacked.name), 0
            while member.read(1 << 20):
                pass
        with self.path.open("rb") as file:
            file.seek(self._member.header_offset)
            lengths = _ZIP_NAME_LENGTHS.unpack(file.read(_ZIP_NAME_LENGTHS.size))
            return self.path, file.tell() + sum(lengths)


def open_arrays(path: Path) -> dict[str, StoredArray]:
    """An .npz's arrays by name, or an .npy's only one under the empty name."""
    with _reading(path), path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        if not is_archive:
            return {"": StoredArray(path, file, path.stat().st_size, None)}
        arrays = {}
        with zipfile.ZipFile(file) as archive:
            for info in (info for info in archive.infolist() if info.filename.endswith(".npy")):
                if info.compress_type != zipfile.ZIP_STORED and info.file_size > MAX_UNPACKED_BYTES:
                    raise InputError(
                        f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB.",
                        "Use fewer frames, or save them without compression.",
                    )
                with archive.open(info) as member:
                    arrays[info.filename.removesuffix(".npy")] = StoredArray(
                        path, member, info.file_size, info
                    )
        return arrays


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check it and its permissions.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged, or is no NumPy file: {error}.",
            "Write it again with numpy.save or numpy.savez.",
        ) from error
