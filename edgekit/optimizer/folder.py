"""A folder of models, such as a diffusion pipeline, through `optimize`. Its other files are carried over."""

import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from edgekit.bundle.atomic import staged
from edgekit.data.frames import walk
from edgekit.errors import EdgekitError, InputError
from edgekit.frontend.onnx_file import parse
from edgekit.graph.nodes import name_of
from edgekit.optimizer import PRODUCER, OptimizedModel, OptimizeResult, Steps, files, optimize_model
from edgekit.optimizer.fp16 import can_halve, require_known
from edgekit.optimizer.samples import open_samples
from edgekit.progress import stage


def optimize_folder(source: Path, steps: Steps, destination: Path) -> OptimizeResult:
    if destination.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{destination} lies within the source {source}.", "Choose another folder with -o.")
    owned = {path: files.files_of(path) for path in walk(source) if _is_model(path)}
    if not owned:
        raise InputError(f"{source} holds no .onnx file.", "Export its models to ONNX, or name one model.")
    everything = list(walk(source, hidden=True))
    others = [
        path.relative_to(source) for path in everything if not any(path in own for own in owned.values())
    ]
    models = [path.relative_to(source) for path in owned]
    own_steps = _divided(steps, {name: files.load(source / name) for name in models})
    keep = [source, *everything, *filter(None, [steps.data])]
    expected = {*others, *models, *map(files.side_file, models)}
    with staged(destination, keep, partial(_require_earlier_result, expected=expected)) as folder:
        for name in (*others, *models):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in others:  # first, so that a stale file cannot replace a new model's side file
            shutil.copyfile(source / name, folder / name)
        done = [
            replace(
                _optimized(source, name, owned[source / name], own_steps[name], folder),
                output=destination / name,
            )
            for name in models
        ]
    return OptimizeResult(
        output=destination,
        models=tuple(done),
        copied=tuple(name.as_posix() for name in others),
        notes=tuple(_notes(steps, own_steps)),
    )


def _notes(asked: Steps, taken: Mapping[Path, Steps]) -> Iterator[str]:
    if asked.data and (names := [name.as_posix() for name, own in taken.items() if not own.data]):
        yield f"{asked.data} does not fit {', '.join(names)}: checked on random frames, with no --tolerance."
    if asked.fp16 and (names := [name.as_posix() for name, own in taken.items() if not own.fp16]):
        yield f"--fp16 has nothing to convert in {', '.join(names)}."


def _is_model(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _optimized(source: Path, name: Path, own: set[Path], steps: Steps, folder: Path) -> OptimizedModel:
    size = sum(file.stat().st_size for file in own)
    try:
        with stage(f"Optimizing {name}"):
            return optimize_model(files.load(source / name), name.as_posix(), size, steps, folder / name)
    except EdgekitError as error:
        raise type(error)(f"{name}: {error.cause}", error.remedy) from error


def _divided(steps: Steps, models: Mapping[Path, ir.Model]) -> dict[Path, Steps]:
    """A flag that concerns certain inputs or nodes goes to the models that it fits, and must fit one."""
    divided, refusals = {}, []
    nodes = {name: set(map(name_of, model.graph.all_nodes())) for name, model in models.items()}
    if steps.fp16 and not steps.fuse:  # fusion adds names
        require_known(
            steps.fp16.block_nodes, set().union(*nodes.values()), "--block-node: no model has a node"
        )
    for name, model in models.items():
        inputs = set(map(name_of, model.graph.inputs))
        own = replace(steps, shape={key: sizes for key, sizes in steps.shape.items() if key in inputs})
        own = replace(own, wrapping=steps.wrapping.fitted(model.graph, own.shape))
        try:
            open_samples(model, own.data, own.shape, own.preprocess)[0]
        except InputError as error:
            refusals.append(f"{name}: {error.cause}")
            own = replace(own, data=None, fp16=own.fp16 and replace(own.fp16, tolerance=None))
        if own.fp16 and not can_halve(model):
            own = replace(own, fp16=None)
        if own.fp16:
            elsewhere = set().union(*nodes.values()) - nodes[name]
            blocked = tuple(node for node in own.fp16.block_nodes if node not in elsewhere)
            own = replace(own, fp16=replace(own.fp16, block_nodes=blocked))
        divided[name] = own
    for key in steps.shape.keys() - {key for own in divided.values() for key in own.shape}:
        raise InputError(f"No model in the folder has an input {key!r}.", "Check the name in --shape.")
    if steps.fp16 and not any(own.fp16 for own in divided.values()):
        raise InputError("No model in the folder has a float32 node with an fp16 form.", "Leave out --fp16.")
    if steps.wrapping.states and not any(own.wrapping.states for own in divided.values()):
        raise InputError("No model in the folder has all that --loop names.", "Check the names.")
    if steps.wrapping.embeds and not any(own.wrapping.embeds for own in divided.values()):
        raise InputError("No model in the folder takes an image.", "Leave out --embed-preprocessing.")
    if steps.data and len(refusals) == len(models):
        raise InputError(
            f"{steps.data} fits no model in the folder. {refusals[0]}",
            "Save an .npz with an array for each input of a model.",
        )
    return divided


def _require_earlier_result(folder: Path, expected: Collection[Path]) -> None:
    found = list(walk(folder, hidden=True)) if folder.is_dir() else []
    models = list(filter(_is_model, found))
    is_ours = models and all(path.relative_to(folder) in expected for path in found)
    if not (is_ours and all(parse(path).producer_name == PRODUCER for path in models)):
        raise InputError(
            f"{folder} exists, and holds more than an earlier result for this source.",
            "Choose another folder with -o, or remove this one yourself.",
        )
