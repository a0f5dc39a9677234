"""Whatever the user keeps their frames in, as one lazy sequence of model inputs."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import overload

import numpy as np

from edgekit.data import arrays, images
from edgekit.data.preprocess import ImageInput, channel_axis
from edgekit.errors import InputError
from edgekit.recipe import Preprocess
from edgekit.shell import quoted
from edgekit.tensors import Feed, PixelAdapter, TensorSpec

_LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})  # folders of thumbnails and deleted files
_NEAR_THE_END = 0.6
_SOURCES = "Name a folder of images (PNG, JPEG, BMP, TIFF or WebP), an .npy, an .npz, or a folder of arrays."


@dataclass(frozen=True, eq=False)
class Frames(Sequence[Feed]):
    """Each frame is read when it is asked for, from any thread, and is not kept."""

    names: Sequence[str]
    readers: Sequence[Callable[[], Feed]] = field(repr=False)
    adapters: dict[str, PixelAdapter] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    paths: Sequence[Path] = ()  # each frame's image file; empty for arrays
    bit_depth: int | None = None  # of its 16-bit files, if they use fewer

    def sizes(self, index: int) -> tuple[int, int] | None:
        """The width and height of a frame's upright image, if it has one."""
        return images.upright_size(self.paths[index]) if self.paths else None

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Feed]:
        return (read() for read in self.readers)

    @overload
    def __getitem__(self, index: int) -> Feed: ...
    @overload
    def __getitem__(self, index: slice) -> "Frames": ...
    def __getitem__(self, index: int | slice) -> "Feed | Frames":
        if isinstance(index, slice):
            return self.picked(range(len(self))[index])
        return self.readers[index]()

    def picked(self, indices: Sequence[int]) -> "Frames":
        return replace(
            self,
            names=[self.names[k] for k in indices],
            readers=[self.readers[k] for k in indices],
            paths=[self.paths[k] for k in indices if self.paths],
        )

    def mapped(self, change: Callable[[Feed], Feed]) -> "Frames":
        def changed(read: Callable[[], Feed]) -> Callable[[], Feed]:
            return lambda: change(read())

        return replace(self, readers=list(map(changed, self.readers)))

    def remembered(self, budget: float) -> "Frames":
        """Keeps what was read, if all frames fit into `budget` bytes."""
        is_small = len(self) * sum(values.nbytes for values in self[0].values()) <= budget
        return replace(self, readers=list(map(cache, self.readers))) if is_small else self


def open_frames(source: Path, inputs: Sequence[TensorSpec], preprocess: Preprocess) -> Frames:
    """Shapes, settings and image files are checked now; an array's values are checked when it is read."""
    if not source.exists():
        raise InputError(f"There are no frames at {source}: it does not exist.", _SOURCES)
    root, files = (source, list(walk(source))) if source.is_dir() else (source.parent, [source])

    def named(suffixes: frozenset[str]) -> dict[str, Path]:
        return {path.relative_to(root).as_posix(): path for path in files if path.suffix.lower() in suffixes}

    if found := named(images.SUFFIXES):
        frames, skipped = _from_images(found, inputs, preprocess), arrays.SUFFIXES | images.UNREAD_SUFFIXES
    elif found := named(arrays.SUFFIXES):
        frames, skipped = _from_arrays(found, inputs, preprocess), images.UNREAD_SUFFIXES
    else:
        raise InputError(f"{source} holds no images or arrays that edgekit reads.", _SOURCES)
    if not frames:
        raise InputError(f"{source} holds no frames: its arrays are empty.", "Save at least one frame.")
    if others := list(named(skipped)):
        frames.warnings.append(f"Left out {len(others)} of the files in {source}, such as {others[0]}.")
    return frames


def walk(folder: Path, ancestors: tuple[Path, ...] = (), *, hidden: bool = False) -> Iterator[Path]:
    """Files, in the same order on every system. Links are followed, but not in circles."""
    if (real := folder.resolve()) in ancestors:
        return
    try:
        names = sorted(
            os.listdir(folder), key=lambda name: (unicodedata.normalize("NFC", name).lower(), name)
        )
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.", "Check its permissions.") from error
    for path in (folder / name for name in names if hidden or not (name.startswith(".") or name in _LITTER)):
        yield from walk(path, (*ancestors, real), hidden=hidden) if path.is_dir() else [path]


def _from_images(files: dict[str, Path], inputs: Sequence[TensorSpec], preprocess: Preprocess) -> Frames:
    if len(inputs) != 1:
        raise InputError(
            f"The model has {len(inputs)} inputs, and an image can feed only one.",
            f"Save an .npz with an array for each of: {', '.join(spec.name for spec in inputs)}.",
        )
    name, shape = inputs[0].name, inputs[0].shape
    if min(shape[1:], default=0) < 0:
        raise InputError(
            f"The input `{name}` has free sizes, and images are resized to fixed ones.",
            f"Give them with --shape {quoted(name)}=1,3,H,W.",
        )
    target = ImageInput(replace(inputs[0], shape=tuple(map(abs, shape))), preprocess)  # a free batch is 1

    def reader(path: Path) -> Callable[[], Feed]:
        return lambda: {name: target.tensor(images.read_image(path, bit_depth=depth))}

    adapters = {name: target.adapter} if target.adapter else {}
    target.require_plausible()
    paths, warnings = list(files.values()), []
    with ThreadPoolExecutor(2) as pool:
        paged = list(compress(files, pool.map(images.check_image, paths)))
    if paged:
        warnings.append(f"Only the first page is used of {len(paged)} image(s), such as {paged[0]}.")
    depth = preprocess.bit_depth or _bit_depth(paths)
    return Frames(list(files), list(map(reader, paths)), adapters, warnings, paths, depth)


def _bit_depth(paths: Sequence[Path]) -> int | None:
    """A sensor's 12 bits are often saved as they are. Its brightest frame then comes near their end."""
    peak = -1
    for path in paths:
        if (found := images.deep_peak(path)) is None or (peak := max(peak, found)) >= 1 << 14:
            return None
    depth = next(bits for bits in (8, 10, 12, 14) if peak < 1 << bits)
    if peak < _NEAR_THE_END * (1 << depth):
        raise InputError(
            f"The 16-bit images, such as {paths[0]}, reach only {peak}: they may be dark, or use fewer bits.",
            "Give the sensor's bits with --bit-depth, or as `bit_depth` under [preprocess].",
        )
    return depth


def without_masks(frames: Frames, source: Path, *, needs_pictures: bool) -> Frames:
    """Label images often lie among the pictures, and show nothing of what the model will see."""
    with ThreadPoolExecutor(2) as pool:
        masks = list(pool.map(images.is_mask, frames.paths))
    if masks and all(masks) and needs_pictures:
        raise InputError(
            f"The images in {source}, such as {frames.names[0]}, are masks or of one colour.",
            "Name the pictures that the model will see. If it takes such images, save them as an .npy.",
        )
    if all(masks) or not any(masks):
        return frames
    left_out = f"Left out {sum(masks)} mask(s) or blank image(s), such as {frames.names[masks.index(True)]}."
    pictures = frames.picked([index for index, is_mask in enumerate(masks) if not is_mask])
    return replace(pictures, warnings=[*frames.warnings, left_out])


def _from_arrays(files: dict[str, Path], inputs: Sequence[TensorSpec], preprocess: Preprocess) -> Frames:
    names: list[str] = []
    readers: list[Callable[[], Feed]] = []
    for name, path in files.items():
        stack = arrays.frame_readers(path, inputs)
        names += [name] if len(stack) == 1 else [f"{name}[{index}]" for index in range(len(stack))]
        readers += stack
    frames = Frames(names, readers)
    if frames and (adapter := _pixel_adapter(frames, inputs, preprocess)):
        frames = frames.mapped(lambda frame: {name: adapter.normalised(x) for name, x in frame.items()})
        return replace(frames, adapters={inputs[0].name: adapter})
    return frames


def _pixel_adapter(
    frames: Frames, inputs: Sequence[TensorSpec], preprocess: Preprocess
) -> PixelAdapter | None:
    """For arrays that hold raw pixels, although the model takes normalised ones."""
    spec, is_plain = inputs[0], not any(preprocess.mean) and set(preprocess.std) == {1}
    if is_plain or len(inputs) > 1 or channel_axis(spec.shape) is None or np.dtype(spec.dtype).kind != "f":
        return None
    for values in (frame[spec.name] for frame in frames.picked(spaced(range(len(frames)), 8))):
        if not np.array_equal(values, np.rint(values).clip(0, 255)):
            return None
    target = ImageInput(replace(spec, shape=values.shape), preprocess)
    target.require_plausible()
    return target.adapter


def spaced(indices: Sequence[int], most: int) -> list[int]:
    """The middle one of each of `most` equal stretches, or all if they are no more."""
    count = min(len(indices), most)
    return [indices[(2 * k + 1) * len(indices) // (2 * count)] for k in range(count)]
