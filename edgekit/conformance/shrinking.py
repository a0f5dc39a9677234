"""Reducing a failing case to the fewest nodes that still fail."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import onnx_ir as ir

from edgekit.conformance.cases import Case
from edgekit.conformance.sketch import float_input
from edgekit.graph.compare import results
from edgekit.graph.editor import Editor
from edgekit.graph.heads import with_outputs
from edgekit.graph.nodes import name_of, shape_of, variables


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """No single cut of the result fails as well."""
    while smaller := next(filter(fails, _cuts(case)), None):
        case = smaller
    return case


def _cuts(case: Case) -> Iterator[Case]:
    """The deepest first."""
    names = [name_of(node.outputs[0]) for node in case.model.graph]
    cuts = [cut(case, name) for name in names for cut in (_ending_at, _starting_at, _bypassing)]
    smaller = (cut for cut in cuts if cut and 0 < len(cut.operators) < len(case.operators))
    yield from sorted(smaller, key=lambda cut: len(cut.operators))
    if case.bits != 8 or case.max_16bit:
        yield replace(case, bits=8, max_16bit=None)


def _ending_at(case: Case, name: str) -> Case:
    model, value = _copy(case, name)
    model.graph.outputs[:] = [value]
    return _swept(case, model)


def _starting_at(case: Case, name: str) -> Case | None:
    model, value = _copy(case, name)
    if value.dtype != ir.DataType.FLOAT or not value.uses() or value.is_graph_output():
        return None
    entry = float_input(Editor(model).fresh("x"), shape_of(value))
    model.graph.inputs.append(entry)
    value.replace_all_uses_with(entry)
    seen = results(with_outputs(case.model, [name]), case.frames)
    frames = [frame | {name_of(entry): found[name]} for frame, found in zip(case.frames, seen, strict=True)]
    return _swept(replace(case, frames=frames, pixel_mean=None), model)


def _bypassing(case: Case, name: str) -> Case | None:
    model, value = _copy(case, name)
    node = value.producer()
    assert node is not None
    source = variables(node)[0]
    if value.is_graph_output() or (source.shape, source.dtype) != (value.shape, value.dtype):
        return None
    value.replace_all_uses_with(source)
    return _swept(case, model)


def _copy(case: Case, name: str) -> tuple[ir.Model, ir.Value]:
    model = case.model.clone()
    return model, next(node.outputs[0] for node in model.graph if node.outputs[0].name == name)


def _swept(case: Case, model: ir.Model) -> Case:
    Editor(model).sweep()
    model.graph.inputs[:] = [value for value in model.graph.inputs if value.uses()]
    names = list(map(name_of, model.graph.inputs))
    return replace(case, model=model, frames=[{name: frame[name] for name in names} for frame in case.frames])
