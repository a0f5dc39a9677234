"""Writing frames, stacked on a new first axis."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgekit.bundle import Feed


def write_npz(path: Path, frames: Sequence[Feed]) -> None:
    """Unlike np.savez, this takes any tensor name, "file" too."""
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in frames[0]:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.stack([frame[name] for frame in frames]), allow_pickle=False)
