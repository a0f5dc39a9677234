"""What is profiled: an ONNX file or a bundle, with the frames to feed it."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle import FLOAT, SIM, Bundle
from edgekit.bundle.files import accelerator_files, cpu_files, simulator_files
from edgekit.data.frames import open_frames
from edgekit.errors import InputError
from edgekit.evaluate.fingerprints import own_frames
from edgekit.optimizer.files import files_of, load
from edgekit.optimizer.samples import Shapes, open_samples
from edgekit.recipe import Preprocess
from edgekit.tensors import Feed

_MOST_FRAMES = 8


@dataclass(frozen=True)
class Subject:
    name: str
    path: Path
    files: Collection[str]  # what a run needs, within `folder`
    model: str | None  # which of them onnxruntime loads by itself; None where TIDL runs them
    frames: Sequence[Feed]
    data: Path | None  # None for random frames
    warnings: Sequence[str]
    bundle: Bundle | None = None

    @property
    def folder(self) -> Path:
        return self.path if self.bundle else self.path.parent

    @property
    def reference(self) -> Path:
        return self.path / FLOAT if self.bundle else self.path


def names_of(paths: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    whole = [path.absolute().parts if path.name not in ("", "..") else path.resolve().parts for path in paths]

    def name(parts: tuple[str, ...]) -> str:
        length = 1
        while any(other != parts and other[-length:] == parts[-length:] for other in whole):
            length += 1
        return Path(*parts[-length:]).as_posix()

    return list(map(name, whole))


def open_bundle(name: str, path: Path, data: Path | None, *, on_board: bool, cpu: bool) -> Subject:
    bundle = Bundle.open(path)
    needed = (cpu_files if cpu else accelerator_files) if on_board else simulator_files
    files, source = needed(bundle), data or own_frames(bundle)[0]
    frames = open_frames(source, bundle.manifest.inputs, bundle.manifest.preprocess)
    model, warnings = SIM if SIM in files else None, frames.warnings if data else ()
    return Subject(name, path, files, model, list(frames[:_MOST_FRAMES]), source, warnings, bundle)


def open_file(name: str, path: Path, data: Path | None, shape: Shapes, preprocess: Preprocess) -> Subject:
    """`shape` may also name the inputs of other models."""
    model = load(path, typed=False)
    own = {key: size for key, size in shape.items() if any(key == value.name for value in model.graph.inputs)}
    frames = open_samples(model, data, own, preprocess)
    files = {Path(os.path.relpath(file, path.parent)).as_posix() for file in files_of(path)}
    if any(file.startswith("../") for file in files):
        raise InputError(f"{path} keeps weights outside its folder.", "Save it again, with them beside it.")
    # Later random frames have other sizes, and a latency belongs to one.
    first = list(frames[: _MOST_FRAMES if data else 1])
    return Subject(name, path, files, path.name, first, data, frames.warnings)
