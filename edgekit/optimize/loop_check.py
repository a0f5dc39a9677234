"""A looped model's promise: it gives what a Python loop over its step gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Array, Feed
from edgekit.errors import CheckFailed, InputError
from edgekit.graph.compare import largest_change
from edgekit.graph.nodes import name_of
from edgekit.graph.session import Session
from edgekit.optimize.loop import wrap
from edgekit.optimize.running import Reference, session_of

LIMIT = 1e-5  # of an output's RMS
_SCHEDULE = np.array([1, 0.7, 0.1])  # uneven shares of a timestep that the model is known to take
STEPS = len(_SCHEDULE)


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
