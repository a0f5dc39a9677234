"""A seed's graph, frames and settings."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Feed
from edgekit.conformance.layers import LAYERS, Maker
from edgekit.conformance.sketch import Sketch
from edgekit.data.npz import write_npz
from edgekit.errors import InputError
from edgekit.graph.compare import results
from edgekit.graph.heads import with_outputs
from edgekit.graph.nodes import is_static, name_of, op_of, shape_of, size_of
from edgekit.graph.save import save
from edgekit.recipe import FILE_NAME

MODEL = "model.onnx"
_FRAMES = 6
_LARGEST = 8192  # values in a tensor
_MEAN, _STD = [120.0, 110.0, 100.0], 64.0


@dataclass(frozen=True)
class Case:
    seed: int
    model: ir.Model
    frames: list[Feed]  # in the model's units
    bits: int = 8
    max_16bit: float | None = None
    pixel_mean: list[float] | None = None  # if the frames are pictures

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(map(op_of, self.model.graph))

    def write(self, folder: Path) -> Path:
        """As a project that `edgekit compile` can run in. Returns its settings' file."""
        folder.mkdir(parents=True, exist_ok=True)
        save(ir.to_proto(self.model), folder / MODEL)
        lines = [f'model = "{MODEL}"', 'bundle = "bundle"']
        if self.pixel_mean is None:
            write_npz(folder / "frames.npz", self.frames)
            lines.append('calib = "frames.npz"')
        else:
            self._write_pictures(folder / "frames")
            lines += ['calib = "frames"', "[preprocess]", f"mean = {self.pixel_mean}", f"std = {_STD}"]
        lines += ["[compile]", f"bits = {self.bits}"]
        lines += [f"max_16bit = {self.max_16bit}"] if self.max_16bit else []
        (folder / FILE_NAME).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return folder / FILE_NAME

    def _write_pictures(self, folder: Path) -> None:
        from PIL import Image

        folder.mkdir(exist_ok=True)
        for index, frame in enumerate(self.frames):
            [values] = frame.values()
            pixels = values[0].transpose(1, 2, 0) * _STD + np.array(self.pixel_mean)
            Image.fromarray(np.rint(pixels).astype(np.uint8)).save(folder / f"{index}.png")


def generate(seed: int) -> Case:
    """Consecutive seeds take the kinds of layer in turn, and put random others around each."""
    rng = np.random.default_rng(seed)
    while True:
        sketch = Sketch(rng)
        mean = sketch.pick(_MEAN, [0.0] * 3) if sketch.chance(0.25) else None
        if _grow(sketch, LAYERS[seed % len(LAYERS)], is_picture=mean is not None):
            frames = [_frame(sketch, mean) for _ in range(_FRAMES)]
            if _is_sound(sketch.model, frames):
                bits, share = sketch.pick((8, None), (8, None), (8, None), (16, None), (8, 0.3), (8, 0.8))
                return Case(seed, sketch.model, frames, bits, share, mean)


def _grow(sketch: Sketch, subject: Maker, *, is_picture: bool) -> bool:
    """Whether every layer fitted."""
    size = sketch.pick(4, 8, 8, 9, 12, 16, 33), sketch.pick(4, 8, 8, 11, 12, 16, 32)
    for _ in range(1 if is_picture else sketch.pick(1, 1, 1, 2)):
        sketch.input((1, 3 if is_picture else sketch.pick(1, 2, 4, 6), *size))
    around = [sketch.pick(*LAYERS, *[_plain] * 10) for _ in range(sketch.pick(0, 1, 2, 3, 5, 7))]
    around.insert(int(sketch.rng.integers(len(around) + 1)), subject)
    around.insert(sketch.pick(0, 0, 0, len(around)), _plain)  # some work, or nothing would be offloaded
    ends = []
    for make in around:
        x = sketch.images[-1] if sketch.chance(0.8) else sketch.pick(*sketch.images)
        try:
            result = make(sketch, x)
        except ValueError:  # it does not fit, or read a tensor that has no shape
            return False
        if not is_static(result) or min(shape_of(result)) < 1 or size_of(result) > _LARGEST:
            return False
        ends.append(result)
        if len(shape_of(result)) == 4 and shape_of(result)[0] == 1 and result.dtype == ir.DataType.FLOAT:
            sketch.images.append(result)
    graph = sketch.model.graph
    graph.outputs.extend(value for value in ends if not value.uses() or sketch.chance(0.05))
    return all(value.uses() for value in graph.inputs)


def _plain(sketch: Sketch, x: ir.Value) -> ir.Value:
    """The usual convolution, with a result of either sign."""
    weights = sketch.weights(channels := sketch.pick(2, 4, 6), shape_of(x)[1], 3, 3)
    result = sketch.add("Conv", x, weights, sketch.bias(channels), pads=[1] * 4)
    return sketch.add("Relu", result) if sketch.chance(0.5) else result


def _frame(sketch: Sketch, mean: list[float] | None) -> Feed:
    shapes = {name_of(value): shape_of(value) for value in sketch.model.graph.inputs}
    if mean is None:
        return {name: sketch.normal(*shape) for name, shape in shapes.items()}
    [(name, shape)] = shapes.items()
    pixels = sketch.rng.integers(256, size=shape)
    return {name: ((pixels - np.reshape(mean, (3, 1, 1))) / _STD).astype(np.float32)}


def _is_sound(model: ir.Model, frames: list[Feed]) -> bool:
    """It runs, in the shapes that were inferred."""
    try:
        inner = [name_of(v) for node in model.graph for v in node.outputs if not v.is_graph_output()]
        outputs = results(model := with_outputs(model, inner), frames)
    except InputError:
        return False
    return all(
        np.isfinite(found[name_of(value)]).all() and found[name_of(value)].shape == shape_of(value)
        for found in outputs
        for value in model.graph.outputs
    )
