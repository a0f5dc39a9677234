"""Wrapping a step model in an ONNX Loop, which must give what a Python loop over the step gives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.errors import CheckFailed, InputError
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import name_of, shape_of
from edgekit.graph.session import Session, largest_change
from edgekit.optimizer.running import Reference, session_of
from edgekit.tensors import Array, Feed

OLDEST_OPSET = 8  # has Expand
LIMIT = 1e-5  # of an output's RMS
_SCHEDULE = np.array([1, 0.7, 0.1])  # uneven shares of a timestep that the model is known to take
STEPS = len(_SCHEDULE)


def require_loopable(graph: ir.Graph, states: Mapping[str, str], timestep: str | None) -> None:
    """`states` maps each input that is fed back to the output that feeds it."""
    for source, result in states.items():
        start, end = _named(source, graph.inputs, "input"), _named(result, graph.outputs, "output")
        if start.dtype != end.dtype or not _may_match(start.shape, end.shape):
            raise InputError(
                f"The output `{result}` is {_described(end)}, so it cannot feed the input `{source}`, "
                f"which is {_described(start)}.",
                "Write --loop INPUT=OUTPUT, with the output that holds the input's next value.",
            )
    for value in graph.outputs:
        if value.dtype is None:
            raise InputError(f"The output `{value.name}` states no type.", "Export the step with one.")
    if timestep in states:
        raise InputError(f"`{timestep}` is named by both --loop and --timestep.", "Leave one of them out.")
    if timestep is not None:
        value = _named(timestep, graph.inputs, "input")
        is_number = value.dtype and (value.dtype.is_floating_point() or value.dtype.is_integer())
        if not is_number or any(size != 1 for size in shape_of(value)[1:]):
            raise InputError(
                f"`{timestep}` is {_described(value)}, which is no timestep.",
                "Give --timestep the input that takes one number, or one for each item of the batch.",
            )


def wrap(model: ir.Model, states: Mapping[str, str], timestep: str | None) -> str:
    """Move the nodes into a Loop, and return the name of the input that counts its steps.

    Weights and the other inputs stay in the main graph, where the body reads them.
    """
    graph, editor = model.graph, Editor(model).at(None, "loop")
    inputs = {name_of(value): value for value in graph.inputs}
    results = {name_of(value): value for value in graph.outputs}
    index, go_on = (
        ir.val(editor.fresh(f"loop/{name}"), dtype, [])
        for name, dtype in (("index", ir.DataType.INT64), ("go_on", ir.DataType.BOOL))
    )

    # ONNX returns only what a Loop carries, so the other outputs are carried too.
    others = [name for name in results if name not in states.values()]
    carried = [_like(inputs[name], editor.fresh(f"loop/{name}")) for name in states]
    carried += [ir.Value(name=editor.fresh(f"loop/{name}"), type=results[name].type) for name in others]
    ends = [*states.values(), *others]
    body_outputs = [editor.add("Identity", value) for value in (go_on, *(results[name] for name in ends))]
    graph.outputs.clear()
    for name, value in zip(states, carried, strict=False):
        inputs[name].replace_all_uses_with(value)

    editor.at(graph[0], "loop")
    if timestep is None:
        counter = ir.val(editor.fresh("steps"), ir.DataType.INT64, [])
        graph.inputs.append(counter)
    else:
        old = inputs.pop(timestep)
        name = timestep if timestep == "timesteps" else editor.fresh("timesteps")
        counter = ir.val(name, old.dtype, ["loop_steps"])
        graph.inputs[graph.inputs.index(old)] = counter
        current = dict(inputs) | dict(zip(states, carried, strict=False))
        now = editor.add("Gather", counter, index)
        old.replace_all_uses_with(_spread(editor, now, old.shape, carried[0], current.values()))

    nodes = [*graph]
    graph.remove(nodes)
    body = ir.Graph([index, go_on, *carried], body_outputs, nodes=nodes, name="step")

    editor.at(None, "loop")
    count = editor.add("Gather", editor.add("Shape", counter), np.array(0, np.int64)) if timestep else counter
    starts = [*(inputs[name] for name in states), *(_zeros(editor, results[name]) for name in others)]
    finals = [_final(editor, start, results[name]) for start, name in zip(starts, ends, strict=True)]
    graph.append(
        ir.node("Loop", [count, None, *starts], {"body": body}, outputs=finals, name=editor.fresh("loop"))
    )
    for name, result in results.items():
        final = finals[ends.index(name)]
        if name not in inputs and name != counter.name:  # a step may return an input under its own name
            result.name, final.name = editor.fresh(f"{name}/step"), name
        graph.outputs.append(final)
    return name_of(counter)


def _spread(
    editor: Editor, now: ir.Value, shape: ir.Shape | None, state: ir.Value, inputs: Iterable[ir.Value]
) -> ir.Value:
    """A timestep in the shape that the step takes. A free batch is that of its namesake, or the state's."""
    if not shape:
        return now
    if shape.is_static():
        return editor.add("Expand", now, list(shape.numpy()))
    batch, ones = shape[0], [1] * len(shape)
    namesakes = (
        (value, axis)
        for value in inputs
        for axis, size in enumerate(value.shape or ())
        if size == batch and not shape.is_unknown_dim(0)
    )
    source, axis = next(namesakes, (state, 0))
    if not source.shape:
        return editor.add("Expand", now, ones)
    length = editor.add("Gather", editor.add("Shape", source), [axis])
    return editor.add("Expand", now, editor.add("Concat", length, *([1] for _ in ones[1:]), axis=0))


def _zeros(editor: Editor, like: ir.Value) -> ir.Value:
    """What an output that is no state holds before the first step."""
    assert like.dtype is not None
    zero = np.zeros((), like.dtype.numpy())
    return editor.add("Expand", zero, [max(size, 0) for size in shape_of(like)])


def _final(editor: Editor, start: ir.Value, end: ir.Value) -> ir.Value:
    """A size is stated only if it holds after any number of steps, none included."""
    final = _like(end, editor.fresh(f"{end.name}/last"))
    if end.shape is not None:
        before = start.shape if start.shape is not None else [None] * len(end.shape)
        final.shape = ir.Shape([a if a == b else None for a, b in zip(before, end.shape, strict=True)])
    return final


def _like(value: ir.Value, name: str) -> ir.Value:
    return ir.Value(name=name, type=value.type, shape=value.shape)


def _named(name: str, values: Iterable[ir.Value], role: str) -> ir.Value:
    known = {name_of(value): value for value in values}
    if name not in known:
        raise InputError(f"The model has no {role} `{name}`.", f"Its {role}s are: {', '.join(known)}.")
    return known[name]


def _may_match(first: ir.Shape | None, second: ir.Shape | None) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a == b for a, b in zip(first, second, strict=True) if isinstance(a, int) and isinstance(b, int)
    )


def _described(value: ir.Value) -> str:
    return f"{str(value.dtype).lower()} {value.shape if value.shape is not None else 'of any shape'}"


@dataclass(frozen=True, kw_only=True)
class Looped:
    states: dict[str, str]  # each input that is fed back, and the output that feeds it
    counter: str  # the new input: a number of steps, or their timesteps
    timestep: str | None  # the step's input that `counter` replaces
    checked_steps: int
    change: float | None  # against a Python loop, as a share of RMS; None for a step that draws noise


def add_loop(
    model: ir.Model, states: Mapping[str, str], timestep: str | None, frames: Sequence[Feed]
) -> tuple[Looped, Reference]:
    """Wrap and check `model`. The reference is for the looped model."""
    frame, schedule = _trial(frames, timestep)
    wanted = python_loop(session_of(model), states, timestep, frames)
    for result in states.values():
        if wanted and wanted[result].size and not np.isfinite(wanted[result]).any():
            raise CheckFailed(
                f"`{result}` holds no finite number after {STEPS} steps, so nothing can be checked.",
                "Give a real starting state with --data.",
            )

    counter = wrap(model, states, timestep)
    feed = {name: values for name, values in frame.items() if name != timestep}
    feed[counter] = schedule if timestep else np.array(STEPS, np.int64)
    remedy = "Nothing was written. Run the step model in a loop of your own."
    try:
        got = session_of(model).run(feed)
    except InputError as error:
        raise CheckFailed(f"The looped model does not run. {error.cause}", remedy) from error
    change = None
    if wanted is not None:
        names = map(name_of, model.graph.outputs)
        reference = Reference([feed], [dict(zip(names, wanted.values(), strict=True))])
        change, output = largest_change(reference.results, [got])
        if not change <= LIMIT:
            raise CheckFailed(
                f"The looped model differs from a Python loop in {output!r} by {change:.2g} of its RMS.",
                remedy,
            )
    else:  # without a step, no noise is drawn
        feed[counter] = schedule[:0] if timestep else np.array(0, np.int64)
        reference = Reference([feed], [session_of(model).run(feed)])
    found = Looped(
        states=dict(states), counter=counter, timestep=timestep, checked_steps=STEPS, change=change
    )
    return found, reference


def python_loop(
    step: Session, states: Mapping[str, str], timestep: str | None, frames: Sequence[Feed]
) -> Feed | None:
    """The last step's outputs, or None if the step gives two results for one input."""
    frame, schedule = _trial(frames, timestep)
    if largest_change([step.run(frame)], [step.run(frame)])[0] > LIMIT:
        return None
    feed = dict(frame)
    for count, now in enumerate(schedule, 1):
        if timestep:
            feed[timestep] = np.full_like(frame[timestep], now)
        try:
            results = step.run(feed)
        except InputError as error:
            raise InputError(
                f"The model fails at step {count} of a Python loop. {error.cause}",
                "Check each pair of --loop: every input that must change between steps needs one.",
            ) from error
        feed |= {source: results[result] for source, result in states.items()}
    return results


def _trial(frames: Sequence[Feed], timestep: str | None) -> tuple[Feed, Array]:
    """The frame that the loop starts from, and each step's timestep."""
    if not timestep:
        return frames[0], _SCHEDULE
    frame = max(frames, key=lambda f: (f[timestep].any(), f[timestep].size))
    return frame, (_SCHEDULE * frame[timestep].max()).astype(frame[timestep].dtype)
