"""A seed's graph, frames and settings, and their reduction to the fewest nodes that still fail."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.conformance.layers import LAYERS, Maker, Sketch, float_input
from edgekit.conformance.patterns import PATTERNS
from edgekit.data.arrays import write_npz
from edgekit.errors import InputError
from edgekit.frontend.ends import with_outputs
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import is_static, name_of, op_of, shape_of, size_of, variables
from edgekit.graph.session import results
from edgekit.recipe import FILE_NAME
from edgekit.tensors import Feed
from edgekit.tidl.model_file import save

MODEL = "model.onnx"
KINDS = (*LAYERS, *PATTERNS)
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
        lines += [f"max_16bit = {self.max_16bit or 0}"] if self.bits == 8 else []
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
        if _grow(sketch, KINDS[seed % len(KINDS)], is_picture=mean is not None):
            frames = [_frame(sketch, mean) for _ in range(_FRAMES)]
            if _is_sound(sketch.model, frames):
                bits, share = sketch.pick((8, None), (8, None), (8, None), (16, None), (8, 0.3), (8, 0.8))
                return Case(seed, sketch.model, frames, bits, share, mean)


def _grow(sketch: Sketch, subject: Maker, *, is_picture: bool) -> bool:
    """Whether every layer fitted."""
    size = sketch.pick(4, 8, 8, 9, 12, 16, 33), sketch.pick(4, 8, 8, 11, 12, 16, 32)
    for _ in range(1 if is_picture else sketch.pick(1, 1, 1, 2)):
        sketch.input((1, 3 if is_picture else sketch.pick(1, 2, 4, 6), *size))
    around = [sketch.pick(*KINDS, *[_plain] * 14) for _ in range(sketch.pick(0, 1, 2, 3, 5, 7))]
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
