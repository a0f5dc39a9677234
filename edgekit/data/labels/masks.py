"""Images whose pixels are class numbers."""

from pathlib import Path

import numpy as np
from PIL import ImageOps

from edgekit.data import images
from edgekit.data.frames import Frames
from edgekit.data.labels import Labels, files_in, match
from edgekit.errors import InputError
from edgekit.tensors import Array

_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".webp")
_FORM = "Save masks as grey or palette PNG, with each pixel's class number as its value."


def find_masks(folder: Path, frames: Frames) -> Labels[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Name a folder with a mask for each frame.")
    own = {path.resolve() for path in frames.paths}
    found = [(name, path) for name, path in files_in(folder, _SUFFIXES).items() if path.resolve() not in own]
    if not found:
        raise InputError(f"{folder} holds no masks apart from the frames. JPEG cannot hold one.", _FORM)
    return match(frames, found, folder)


def read_mask(path: Path) -> Array:
    with images.opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        values = np.asarray(image)
    if values.ndim == 3:
        colours = values[..., : 1 if values.shape[2] == 2 else 3]
        if (colours != colours[..., :1]).any():
            raise InputError(f"{path} is a picture in colours, which say nothing of class numbers.", _FORM)
        values = colours[..., 0]
    if values.dtype.kind == "f" and (values != np.rint(values)).any():
        raise InputError(f"{path} holds fractions, not class numbers.", _FORM)
    return values.astype(np.int32)
