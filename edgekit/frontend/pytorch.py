"""Exporting a PyTorch model to ONNX, checked against PyTorch's own results."""

import copy
import importlib
import inspect
import logging
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgekit.errors import CheckFailed, EdgekitError, InputError
from edgekit.frontend.onnx_file import MAX_BYTES, load_model
from edgekit.graph.nodes import name_of
from edgekit.graph.session import TOLERANCE, largest_change, results
from edgekit.resources import require_extra
from edgekit.shell import quoted

Shapes = Mapping[str, Sequence[int]]

_FACTORY = re.compile(r"(\w+(?:\.\w+)*?)(?:\.py)?:(\w+(?:\.\w+)*)")
_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors")


def is_factory(path: Path) -> bool:
    return bool(_FACTORY.fullmatch(path.name)) and not path.is_file()


def is_pytorch(model: object) -> bool:
    if not isinstance(model, Path):
        return True
    return model.suffix.lower() in (".pt2", *_CHECKPOINTS) or is_factory(model)


def from_pytorch(
    model: object,
    *,
    weights: Path | None = None,
    shape: Shapes | None = None,
    example_inputs: object = None,
    opset: int | None = None,
) -> ir.Model:
    """The ONNX form of an nn.Module, an exported program, or a Path: `x.pt2` or `package.module:factory`.

    A factory is looked for first in the folder that its path names. `model` is left as it is.
    """
    if isinstance(model, Path) and model.suffix.lower() in _CHECKPOINTS and not is_factory(model):
        raise InputError(
            f"{model} is a PyTorch checkpoint: it holds weights or pickled code, and no graph to export.",
            f"Name the function that builds the network, as in `package.module:factory "
            f"--weights {quoted(model)} --shape x=1,3,H,W`, or save a .pt2 file with torch.export.save.",
        )
    _require_torch()
    from edgekit.frontend.torch_files import read_program

    with _quiet():
        if isinstance(model, Path) and is_factory(model):
            with _importable(model.parent):  # forward() may import too
                return _export(_build(model.name), weights, shape or {}, example_inputs, opset)
        found = read_program(model) if isinstance(model, Path) else model
        return _export(found, weights, shape or {}, example_inputs, opset)


def _export(
    model: Any, weights: Path | None, shape: Shapes, example_inputs: object, opset: int | None
) -> ir.Model:
    import torch

    from edgekit.frontend.torch_files import load_weights

    if isinstance(model, torch.export.ExportedProgram):
        if weights is not None or example_inputs is not None:
            raise InputError("An exported program has its own weights and example inputs.", "Leave them out.")
        _refuse_training(model)
        if not model.example_inputs:
            raise InputError("The program has no example inputs.", "Export it again, and keep them.")
        args, kwargs = model.example_inputs
        return _checked(model, model.module(), args, kwargs, None, opset)
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"The model is a {type(model).__name__}, not a torch.nn.Module.",
            "Give a module, a factory that returns one, or the path of an .onnx or .pt2 file.",
        )
    with _blamed("The module cannot be copied", "Save it with torch.export.save, and give the .pt2 file."):
        module = copy.deepcopy(model).cpu().eval()
    if weights is not None:
        load_weights(module, weights)
    if example_inputs is None:
        inputs = _random_inputs(module, shape)
        return _checked(module, module, tuple(inputs.values()), {}, list(inputs), opset)
    given = torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), example_inputs)
    if isinstance(given, Mapping):
        return _checked(module, module, (), dict(given), None, opset)
    return _checked(
        module, module, tuple(given) if isinstance(given, tuple | list) else (given,), {}, None, opset
    )


def _checked(
    model: Any, forward: Any, args: Any, kwargs: Any, names: list[str] | None, opset: int | None
) -> ir.Model:
    import torch
    from torch.utils import _pytree as tree

    def tensors(nested: object) -> list[Any]:
        return [leaf.detach().numpy() for leaf in tree.tree_leaves(nested) if torch.is_tensor(leaf)]

    def noise(x: Any) -> Any:
        return torch.rand(x.shape, generator=seeded).to(x.dtype) if x.is_floating_point() else x

    # Examples are often all zeros, which would hide most faults.
    seeded = torch.Generator().manual_seed(0)
    trials = [(args, kwargs), tree.tree_map_only(torch.Tensor, noise, (args, kwargs))]
    with _blamed("The model fails in PyTorch", "Check its input sizes and types."), torch.no_grad():
        copies = (tree.tree_map_only(torch.Tensor, torch.clone, trial) for trial in trials)
        returned = [forward(*positional, **named) for positional, named in copies]
        wanted = [tensors(result) for result in returned]
    if not wanted[0]:
        raise InputError("The model returns no tensor.", "Return a tensor, or a tuple or dict of them.")
    outputs = _output_names(returned[0], len(wanted[0]))
    with tempfile.TemporaryDirectory() as folder:
        with _blamed("PyTorch cannot export the model", "Change that part until torch.onnx.export takes it."):
            program = torch.onnx.export(
                model,
                args,
                kwargs=kwargs,
                input_names=names,
                output_names=outputs,
                opset_version=opset,
                dynamo=True,
                verbose=False,
            )
            for node in program.model.graph.all_nodes():
                node.metadata_props.clear()  # stack traces, with the user's paths
            program.save(Path(folder, "model.onnx"))
        if sum(file.stat().st_size for file in Path(folder).iterdir()) > MAX_BYTES:
            raise InputError(
                "The export holds more than 1.9 GB, which is more than edgekit exports or TIDL takes.",
                "Use a smaller model. `optimize` also takes a larger one that torch.onnx.export has written.",
            )
        exported = load_model(Path(folder, "model.onnx"))
    inputs, outputs = ([*map(name_of, values)] for values in (exported.graph.inputs, exported.graph.outputs))
    with _blamed("The export has other inputs or outputs than the model", "Take and return only tensors."):
        feeds = [dict(zip(inputs, tensors(trial), strict=True)) for trial in trials]
        reference = [dict(zip(outputs, result, strict=True)) for result in wanted]
    change, output = largest_change(reference, results(exported, feeds))
    if change > TOLERANCE:
        raise CheckFailed(
            f"The ONNX export differs from PyTorch in output {output!r} by {change:.2g} of its size.",
            "Look for random numbers, state kept between calls, or code that runs only during export.",
        )
    return exported


def _output_names(result: object, count: int) -> list[str]:
    if isinstance(result, Mapping) and len(result) == count:
        return list(map(str, result))
    return ["output"] if count == 1 else [f"output{index}" for index in range(count)]


def _random_inputs(module: Any, shape: Shapes) -> dict[str, Any]:
    import torch

    parameters = list(inspect.signature(module.forward).parameters)
    if not shape or any(size <= 0 for sizes in shape.values() for size in sizes):
        raise InputError(
            "A PyTorch module needs the size of each input, in positive numbers.",
            f"Pass --shape {(parameters or ['x'])[0]}=1,3,H,W, or in Python `shape=` or `example_inputs=`.",
        )
    leading = parameters[: len(shape)]
    seeded = torch.Generator().manual_seed(1)
    order = leading if set(leading) == set(shape) else list(shape)
    return {name: torch.randn(tuple(shape[name]), generator=seeded) for name in order}


def _refuse_training(program: Any) -> None:
    for node in program.graph.nodes:
        if not hasattr(node.target, "_schema"):
            continue
        given = dict(zip((a.name for a in node.target._schema.arguments), node.args, strict=False))
        given |= node.kwargs
        # Without running statistics, BatchNorm is marked as training in either mode.
        if (given.get("train") and given.get("p")) or (given.get("training") and given.get("running_mean")):
            raise InputError(
                f"The program was exported in training mode ({node.name}).",
                "Call model.eval() before torch.export.export.",
            )


def _build(reference: str) -> object:
    module, attributes = _FACTORY.findall(reference)[0]
    with _blamed(f"Cannot import {reference}", "Run edgekit in the folder that holds it, or install it."):
        factory: Any = importlib.import_module(module)
        for name in attributes.split("."):
            factory = getattr(factory, name)
    with _blamed(f"{reference}() failed", "Name a function or class that needs no arguments."):
        return factory()


def _require_torch() -> None:
    for module in ("torch", "onnxscript", "safetensors"):
        require_extra("torch", "A PyTorch model", module)


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    added = [str(folder.absolute()), str(Path.cwd())]
    sys.path[:0] = added
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for entry in added:
            sys.path.remove(entry)


@contextmanager
def _blamed(cause: str, remedy: str) -> Iterator[None]:
    """The user's code, and PyTorch on it, can raise anything."""
    try:
        yield
    except (EdgekitError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        summary = str(root).strip().partition("\n")[0][:400]
        raise InputError(f"{cause}: {type(root).__name__}: {summary}", remedy) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals and about packages that the model does not use."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)
