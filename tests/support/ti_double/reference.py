"""The double's arithmetic without its files: compile a model and run it, in this process."""

from dataclasses import dataclass

from .compiler import Compiler
from .execute import run_model, run_net
from .options import Options


@dataclass(frozen=True)
class Result:
    outputs: list[dict]  # one per frame
    changed: list[str]  # initializers whose values the integer arithmetic does not use exactly
    subgraphs: list[list[str]]  # the first output of each offloaded node
    scales: dict[str, float]  # integer = real x scale


def run(model, options, calibration, frames, sdk="11.2") -> Result:
    """Calibrate on all of `calibration`, whatever `calibration_frames` says, then run `frames`."""
    compiler = Compiler(model, Options(options, sdk))
    for frame in calibration:
        compiler.add_frame(frame)
    compiled = compiler.finish()
    runs = [
        run_model(compiler.steps, lambda number, tensors: run_net(compiled[number][0], tensors), frame)
        for frame in frames
    ]
    return Result(
        outputs=[{name: tensors[name] for name in compiler.graph.outputs} for tensors in runs],
        changed=[
            item.name for _, roundings in compiled for item in roundings if item.name and not item.exact
        ],
        subgraphs=[[compiler.graph.nodes[index].output[0] for index in group] for group in compiler.groups],
        scales={name: scale for net, _ in compiled for name, scale in net.get("scales", {}).items()},
    )
