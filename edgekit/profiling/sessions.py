"""A model that the runner has loaded for timing: an ONNX file on any provider, or a bundle on TIDL."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx

from edgekit.bundle import Bundle, Feed
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.profiling.machine import Machine
from edgekit.profiling.operators import Event
from edgekit.profiling.setups import Setup
from edgekit.runtime.inference import Inference, Session
from edgekit.runtime.runner import Reply, Runner, RunnerFailed, RuntimeRaised
from edgekit.tidl.logs import failures_in

_ERROR_LINE = re.compile(r"\[[EF]:onnxruntime[^\x1b\n]*")
_ERROR_PREFIX = re.compile(r"^.*?\[ONNXRuntimeError\] : \d+ : \w+ : ")


class Refused(InputError):
    """onnxruntime does not load or run this model, for `reason`."""

    reason: str


@dataclass(frozen=True)
class Loaded:
    ask: Callable[[Mapping[str, Any], Feed], Reply]
    inference: Callable[[Mapping[str, Any], Feed], Inference]
    unknown_options: tuple[str, ...] = ()  # given, and not among those that the provider reports

    def repeat(self, frame: Feed, most: int) -> list[Inference]:
        """At least one run. All have the outputs of the last."""
        # numpy itself has neither bfloat16 nor float8, so they travel as their bits.
        foreign = {
            name: array.dtype for name, array in frame.items() if array.dtype.type.__module__ != "numpy"
        }
        types = {name: onnx.helper.np_dtype_to_tensor_dtype(dtype) for name, dtype in foreign.items()}
        bits = {name: frame[name].view(f"u{dtype.itemsize}") for name, dtype in foreign.items()}
        reply = self.ask({"count": most, "types": types}, frame | bits)
        return [self.inference(timing, reply.arrays) for timing in reply.fields["runs"]]

    def events(self) -> list[Event]:
        return [Event(*event) for event in self.ask({}, {}).fields["events"]]


@contextmanager
def on_accelerator(
    board: Machine, bundle: Bundle, folder: str, threads: int | None, profiler: bool
) -> Iterator[Loaded]:
    with board.runner() as runner:
        session = Session(runner, bundle.manifest, cpu=False, timeout=board.timeout)
        job = {"verb": "profile", "profiler": profiler, "threads": threads}
        with session.loaded(folder, job, board=True):
            yield Loaded(session.ask, session.inference)


@contextmanager
def on_provider(machine: Machine, name: str, model: str, setup: Setup, profiler: bool) -> Iterator[Loaded]:
    """`model` is its path on the machine, and `name` what the user calls it."""
    with machine.runner() as runner, _explained(machine, name, setup):

        def ask(fields: Mapping[str, Any], frame: Feed) -> Reply:
            with runner.process.limit(machine.timeout):
                return runner.ask(fields, frame)

        opened = ask(setup.job() | {"model": model, "profiler": profiler}, {}).fields
        if started := setup.provider in opened["providers"]:
            unknown = tuple(key for key in setup.options if key not in opened["options"])
            yield Loaded(ask, lambda timing, outputs: Inference(outputs, timing["seconds"]), unknown)
        with runner.process.limit(machine.timeout):
            runner.finish()
    if not started:
        raise EnvironmentFault(
            f"{setup.provider} did not start on {machine.host.name}, and onnxruntime fell back to the CPU. "
            f"{_logged_errors(runner)}".strip(),
            "Check the provider's options, drivers and libraries.",
        )
    if errors := _logged_errors(runner):
        raise CheckFailed(
            f"{runner.where} logged an error while it ran {name}, so no latency is given: {errors}",
            "Mend what the log names, and profile again.",
        )


@contextmanager
def _explained(machine: Machine, name: str, setup: Setup) -> Iterator[None]:
    where = f"onnxruntime {machine.version} on {machine.host.name}"
    try:
        yield
    except RuntimeRaised as error:
        reason = _ERROR_PREFIX.sub("", " ".join(error.reason.split()))
        if re.search("Failed to allocate|bad_alloc|MemoryError|out of memory", error.reason):
            raise EnvironmentFault(f"{where} ran out of memory on {name}.", "Use smaller sizes.") from error
        refused = Refused(
            f"{where} cannot run {name} on {setup.provider}: {reason}.",
            "Check the model's opset, and give free input sizes with --shape or --data. Custom operators "
            "need --custom-ops, with a library built for that machine.",
        )
        refused.reason = reason
        raise refused from error
    except RunnerFailed as error:
        raise EnvironmentFault(
            f"While it ran {name}, {error.cause}",
            "Check the free memory, the provider and any custom operators.",
        ) from error


def _logged_errors(runner: Runner) -> str:
    log = runner.process.log
    return " ".join([*_ERROR_LINE.findall(log), *failures_in(log)][:3])
