"""Write a commented `edgekit.toml` for the user's own model."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Unpack, get_args, get_origin

from edgekit.bundle.atomic import staged_file
from edgekit.commands import Init
from edgekit.data.preprocess import channel_axis
from edgekit.errors import InputError
from edgekit.frontend.pytorch import from_pytorch, is_factory, is_pytorch
from edgekit.frontend.signature import read_inputs
from edgekit.graph.nodes import spec_of
from edgekit.keywords import InitKeywords
from edgekit.options import PathLike, options_of
from edgekit.recipe import FILE_NAME, FORMAT, BoardSettings, CompileSettings, EvalSettings, Preprocess
from edgekit.tensors import TensorSpec


@dataclass(frozen=True)
class InitResult:
    config: Path
    inputs: tuple[TensorSpec, ...]  # -1 where a size is free
    next_steps: tuple[str, ...]


def init(model: PathLike, **keywords: Unpack[InitKeywords]) -> InitResult:
    """Write settings for `model` to `config`, by default ./edgekit.toml. It replaces no file."""
    given = Init.of(model=model, **keywords)
    destination, inputs = given.config or Path(FILE_NAME), _inputs(given.model)
    needs_code = is_pytorch(given.model) and given.model.suffix.lower() != ".pt2"
    path = _quoted(_seen_from(destination.parent, given.model))
    source = [f"model = {path}"]
    if needs_code and is_factory(given.model):
        source.append('# weights = "weights.pth"  # safetensors or a state dict')
    elif needs_code:
        source = [
            'model = "package.module:factory"  # the function that builds the network',
            f"weights = {path}",
        ]
    takes_images = len(inputs) == 1 and channel_axis(inputs[0].shape) is not None
    free = [spec for spec in inputs if any(size <= 0 for size in spec.shape[1:])]
    calib = "a folder of typical images" if takes_images else "an .npz of typical frames, by input name"
    lines = [
        "# Settings for edgekit. Paths are relative to this file, and flags override its values.",
        *(f"# Input {_quoted(spec.name)}: {spec.dtype} {_sizes(spec)}" for spec in inputs),
        f"format = {FORMAT}",
        *source,
        f'calib = "calib"  # {calib}',
        'bundle = "bundle"',
        *(_table("preprocess", Preprocess) if takes_images else ()),
        *_table("compile", CompileSettings),
        *(
            ["", "[compile.shape]  # TIDL needs fixed sizes: replace each SIZE, and remove the #"]
            if free
            else ()
        ),
        *(f"# {_quoted(spec.name)} = {_sizes(spec)}" for spec in free),
        *_table("eval", EvalSettings),
        *_table("boards.tda4vm", BoardSettings),
    ]
    _write_new(destination, "\n".join(lines) + "\n")
    steps = [f"Point `calib` at {calib}; about 32 are enough."]
    if needs_code:
        steps.append("Check that `model` names your factory, and `weights` its trained weights.")
    if takes_images:
        steps.append("Set `mean` and `std` to those that the model was trained with.")
    if free:
        steps.append("Fill in the free sizes under [compile.shape].")
    return InitResult(destination, tuple(inputs), tuple(steps))


def _inputs(model: Path) -> list[TensorSpec]:
    if not is_pytorch(model):
        return read_inputs(model)
    if not (is_factory(model) or model.is_file()):
        raise InputError(f"Cannot read the model {model}: there is no such file.", "Check the path.")
    if model.suffix.lower() == ".pt2":
        return list(map(spec_of, from_pytorch(model).graph.inputs))
    return [TensorSpec("image", (1, 3, -1, -1))]  # neither code nor weights tell, and most models take one


def _table(name: str, table: type) -> Iterator[str]:
    yield from ("", f"# {table.__doc__}", f"[{name}]")
    for option in (option for option in options_of(table).values() if option.example is not None):
        line = f"{option.name} = {json.dumps(option.example)}  # {option.help}"
        choices = (
            f" One of: {', '.join(get_args(option.kind))}." if get_origin(option.kind) is Literal else ""
        )
        yield "# " * (option.example != option.default) + line + choices


def _sizes(spec: TensorSpec) -> str:
    sizes = (str(size) if size > 0 else "SIZE" if axis else "1" for axis, size in enumerate(spec.shape))
    return f"[{', '.join(sizes)}]"


def _quoted(text: str) -> str:
    """TOML's strings are JSON's, but for the delete character."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _seen_from(folder: Path, model: Path) -> str:
    """The model's path, relative if the two share more than the root, so that a project can move."""
    folder, model = folder.resolve(), model.parent.resolve() / model.name
    nearby = folder.parts[:2] == model.parts[:2]
    return (Path(os.path.relpath(model, folder)) if nearby else model).as_posix()


def _write_new(path: Path, text: str) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists already.", "Edit it, or name a new file with --config.")
    try:
        with staged_file(path) as draft:
            draft.write_bytes(text.encode())
    except UnicodeEncodeError as error:
        raise InputError(
            "The model's path is not valid Unicode.", "Rename the file or its folder."
        ) from error
    except (OSError, InputError) as error:
        reason = getattr(error.__cause__ or error, "strerror", error)
        raise InputError(f"Cannot write {path}: {reason}.", "Name another file with --config.") from error
