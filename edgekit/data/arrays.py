"""Arrays in .npy and .npz files, matched to a model's inputs. They are read by rows, and never unpickled."""

import math
import shutil
import struct
import tempfile
import threading
import tokenize
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from edgekit.data.preprocess import channel_axis
from edgekit.errors import InputError
from edgekit.tensors import Array, Feed, TensorSpec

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
SUFFIXES = frozenset({".npy", ".npz"})
MAX_FRAMES = 2_000_000  # in one file
Shape = tuple[int, ...]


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

    def row(self, *index: int) -> Array:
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


def frame_readers(path: Path, inputs: Sequence[TensorSpec]) -> list[Callable[[], Feed]]:
    """A function for each frame in the file, which reads it."""
    stored = open_arrays(path)
    if len(inputs) == 1 and inputs[0].name not in stored:
        fitting = [array for array in stored.values() if len(stored) == 1 or fits(array, inputs[0])]
        rest_are_labels = all(array.dtype.kind in "iub" for array in stored.values() if array not in fitting)
        stored = {inputs[0].name: fitting[0]} if len(fitting) == 1 and rest_are_labels else stored
    if missing := [spec.name for spec in inputs if spec.name not in stored]:
        raise InputError(
            f"{path} has no array for the input `{missing[0]}`; it names {', '.join(stored) or 'none'}.",
            f"Save an .npz with an array for each of: {', '.join(spec.name for spec in inputs)}.",
        )
    for split in (True, False):  # a free first axis holds frames, unless the other inputs disagree
        columns = {s.name: _Column(stored[s.name], _sized(s, stored[s.name].shape, split)) for s in inputs}
        if len(counts := {column.count for column in columns.values()}) == 1:
            break
    if len(counts) != 1:
        listed = ", ".join(f"{column.count} for `{name}`" for name, column in columns.items())
        raise InputError(f"{path} has unequal numbers of frames: {listed}.", "Save as many for every input.")
    if max(counts) > MAX_FRAMES:
        raise InputError(f"{path} holds more than {MAX_FRAMES:,} frames.", "Save a sample of them.")

    def read(index: int) -> Feed:
        return {name: column.read(index) for name, column in columns.items()}

    return [partial(read, index) for index in range(counts.pop())]


def fits(stored: StoredArray, spec: TensorSpec) -> bool:
    try:
        _Column(stored, _sized(spec, stored.shape, True))
    except InputError:
        return False
    return True


def _sized(spec: TensorSpec, saved: Shape, split: bool) -> TensorSpec:
    """Free sizes are those of the saved array."""
    rank = len(spec.shape)
    sizes = ((1,) * rank + saved)[len(saved) :]
    if split and len(saved) == rank > 0:
        sizes = (1, *sizes[1:])
    return replace(
        spec, shape=tuple(new if old < 0 else old for old, new in zip(spec.shape, sizes, strict=True))
    )


class _Column:
    """One input's frames in one file."""

    def __init__(self, stored: StoredArray, spec: TensorSpec) -> None:
        self._stored, self._spec = stored, spec
        if stored.dtype.kind not in "biuf":
            raise InputError(
                f"{stored.path} holds {stored.dtype} for `{spec.name}`, not plain numbers.",
                "Join the frames with numpy.stack and save that. edgekit loads no pickled objects.",
            )
        for self._shape, self._axes in _layouts(spec.shape):
            holds_batches = len(stored.shape) - 1 == len(spec.shape) >= 4 and spec.shape[0] == 1
            for depth in range(min(len(stored.shape), 1 + holds_batches) + 1):
                if _core(stored.shape[depth:]) == _core(self._shape):
                    self._stack = stored.shape[:depth]
                    self.count = math.prod(self._stack)
                    return
        raise InputError(
            f"{stored.path} has shape {stored.shape}, but the input `{spec.name}` takes {spec.shape}.",
            "Save one frame of that shape, or a stack of them on a first axis. Arrays are not resized.",
        )

    def read(self, index: int) -> Array:
        place = tuple(map(int, np.unravel_index(index, self._stack)))
        saved = self._stored.whole() if self.count == 1 else self._stored.row(*place)
        saved = np.broadcast_to(saved.reshape(self._shape).transpose(self._axes), self._spec.shape)
        with np.errstate(all="ignore"):
            values = np.array(saved, self._spec.dtype, order="C")
        frame = f"{self._stored.path}{list(place)}" if self.count > 1 else self._stored.path
        if not np.isfinite(saved).all():
            raise InputError(
                f"{frame} has NaN or infinity for `{self._spec.name}`.", "Mend that frame, or leave it out."
            )
        if not (np.isfinite(values).all() if values.dtype.kind == "f" else np.array_equal(values, saved)):
            raise InputError(
                f"{frame} has values that do not fit `{self._spec.name}`, which is {self._spec.dtype}.",
                "Save the frames in the model's own units and type.",
            )
        return values


def _layouts(shape: Shape) -> list[tuple[Shape, Shape]]:
    """How a frame may have been saved, likeliest first, with the transposition that restores it."""
    if len(shape) == 3 and channel_axis(shape) is not None:
        batched = _layouts((1, *shape))
        return [(saved[1:], tuple(axis - 1 for axis in axes[1:])) for saved, axes in batched]
    if len(shape) != 4:
        return [(shape, tuple(range(len(shape))))]
    _, *sample = shape
    layouts: list[tuple[Shape, Shape]] = []
    for batch in (shape[0], 1):  # a lone sample fills a fixed batch
        layouts.append(((batch, *sample), (0, 1, 2, 3)))
        # Channels are the smallest axis; elsewhere a match would be a swap of height and width.
        if sample[0] <= min(sample[1:]):
            layouts.append(((batch, *sample[1:], sample[0]), (0, 3, 1, 2)))
        elif sample[2] <= min(sample[:2]):
            layouts.append(((batch, sample[2], *sample[:2]), (0, 2, 3, 1)))
    return layouts


def _core(shape: Shape) -> Shape:
    """Without the leading axes of size 1, which users keep or drop at will."""
    return _core(shape[1:]) if shape[:1] == (1,) else shape


def write_npz(path: Path, frames: Sequence[Feed]) -> None:
    """Unlike np.savez, this takes any tensor name, "file" too."""
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in frames[0]:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.stack([frame[name] for frame in frames]), allow_pickle=False)
