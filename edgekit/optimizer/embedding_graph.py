"""edgekit's image preprocessing as ONNX nodes, from a file's bytes to a model's input.

ONNX's Resize smooths as Pillow does only from opset 18, and lacks Lanczos. Weighted sums of gathered
pixels do both from opset 11, and compute only the part that a crop keeps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.data.preprocess import ImageInput, before_crop
from edgekit.graph.editor import Editor
from edgekit.recipe import Preprocess
from edgekit.tensors import TensorSpec

DOMAIN = "com.microsoft.extensions"
OLDEST_OPSET = 11
_FLOAT, _DOUBLE, _INT64 = (int(kind) for kind in (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64))


@dataclass(frozen=True)
class _Term:
    """A tensor whose arithmetic adds nodes. A plain number takes the tensor's type."""

    editor: Editor
    value: ir.Value

    def op(self, name: str, *operands: Any, **attributes: Any) -> "_Term":
        return _Term(
            self.editor, self.editor.add(name, self.value, *map(self._operand, operands), **attributes)
        )

    def like(self, numbers: Any) -> "_Term":
        assert self.value.dtype is not None
        values = np.array(numbers, self.value.dtype.numpy())
        return _Term(self.editor, self.editor.constant(values, "preprocess/constant"))

    def at(self, index: int) -> "_Term":
        return self.op("Gather", np.array(index, np.int64))

    def clipped(self, low: Any, high: Any) -> "_Term":
        return self.op("Max", low).op("Min", high)

    def below(self, other: Any) -> "_Term":
        """1 where this is less than `other`, else 0."""
        return self.op("Less", other).op("Cast", to=int(self.value.dtype or 0))

    def __add__(self, other: Any) -> "_Term":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "_Term":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "_Term":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "_Term":
        return self.op("Div", other)

    def _operand(self, item: Any) -> Any:
        item = self.like(item) if isinstance(item, int | float) else item
        return item.value if isinstance(item, _Term) else item


def _triangle(x: _Term) -> _Term:
    return (x.like(1) - x).op("Max", 0)


def _cubic(x: _Term) -> _Term:
    near, far = x.op("Min", 1), x.clipped(1, 2)  # each piece is 0 at the ends of its interval
    return (near * 1.5 - 2.5) * near * near + 1 + ((far * -0.5 + 2.5) * far - 4) * far + 2


def _lanczos(x: _Term) -> _Term:
    angle = x.clipped(1e-6, 3) * np.pi
    return angle.op("Sin") * (angle / 3).op("Sin") / (angle * angle)


# A filter's reach in pixels, and its weight by distance. Pillow widens its filters where it shrinks.
_PILLOW: dict[str, tuple[int, Callable[[_Term], _Term]]] = {
    "bilinear": (1, _triangle),
    "bicubic": (2, _cubic),
    "lanczos": (3, _lanczos),
}


INTERPOLATIONS = (*_PILLOW, "nearest", "opencv-linear", "opencv-nearest")


def add_preprocessing(editor: Editor, decoded: ir.Value, spec: TensorSpec, settings: Preprocess) -> ir.Value:
    """From uint8 rows, columns and one or three channels in RGB, to the input that `spec` describes."""
    target = ImageInput(spec, settings)
    channels = spec.shape[target.axis]
    image = _Term(editor, decoded).op("Expand", [1, 1, 3])  # a grey JPEG has one channel
    size = image.op("Shape").op("Gather", [1, 0]).op("Cast", to=_DOUBLE)
    if channels == 1:
        luma = np.array([[19595], [38470], [7471]], np.float32) / 65536  # Pillow's
        image = _whole(image.op("Cast", to=_FLOAT).op("MatMul", luma))

    scaled = _scaled(size, target.size, settings)
    is_centred = settings.resize != "letterbox" or settings.pad_position == "centre"
    offset = (
        ((size.like(target.size) - scaled) * (is_centred / 2)).op("Cast", to=_INT64).op("Cast", to=_DOUBLE)
    )
    covered = []
    for axis, length in enumerate(target.size):
        places = size.like(np.arange(length)[:, None]) - offset.at(axis)
        kept = places.clipped(0, scaled.at(axis) - 1)
        covered.append((kept - places).op("Abs").op("Less", 0.5))
        taps, weights = _taps(kept, size.at(axis), scaled.at(axis), settings.interpolation)
        # Each pass swaps rows and columns, so the second one swaps them back.
        lines = image.op("Transpose", perm=[1, 0, 2]).op("Gather", taps.op("Cast", to=_INT64))
        lines = lines.op("Reshape", [0, 0, -1]).op("Cast", to=_FLOAT)
        image = weights.op("Reshape", [0, 1, -1]).op("MatMul", lines).op("Reshape", [0, -1, channels])
        if axis == 1 or settings.interpolation in _PILLOW:  # Pillow rounds after each pass
            image = _whole(image)

    if settings.bgr and channels == 3:
        image = image.op("Gather", [2, 1, 0], axis=2)
    if settings.resize == "letterbox":
        shown = covered[0].op("And", covered[1].op("Reshape", [-1, 1, 1]))
        image = shown.op("Where", image, image.like(settings.pad_color))
    if target.adapter:
        image = (image - image.like(target.adapter.mean)) / image.like(target.adapter.std)
    if target.axis != len(spec.shape) - 1:
        image = image.op("Transpose", perm=[2, 0, 1])
    return (
        image.op("Reshape", list(spec.shape))
        .op("Cast", to=int(ir.DataType.from_numpy(np.dtype(spec.dtype))))
        .value
    )


def _scaled(size: _Term, wanted: tuple[int, int], settings: Preprocess) -> _Term:
    """The width and height that `placement` scales the image to."""
    target = size.like(wanted)
    if settings.resize == "stretch":
        return target
    zoom = target / size
    if settings.resize == "letterbox":
        return (size * zoom.at(0).op("Min", zoom.at(1))).op("Round").op("Max", 1)
    tighter = zoom.at(0).op("Less", zoom.at(1)).op("Cast", to=_INT64)
    grown = size.like([before_crop(length, settings) for length in wanted])
    scaled = (size * grown.op("Gather", tighter) / size.op("Gather", tighter)).op("Floor")
    misfit = (size - target).op("Abs")
    return scaled + (target - scaled) * (misfit.at(0) + misfit.at(1)).below(
        0.5
    )  # a fitting image stays whole


def _taps(kept: _Term, source: _Term, scaled: _Term, interpolation: str) -> tuple[_Term, _Term]:
    """The source pixels that make up each kept pixel, and their weights: a row of both for each."""
    step, last = source / scaled, source - 1
    if interpolation.endswith("nearest"):
        # Each library's own order of operations decides the positions that fall between two pixels.
        if interpolation == "nearest":
            strides = (step.like(0).op("Range", scaled, 1).op("Min", 0.5) + 0.5) * step
            positions = strides.op("CumSum", np.array(0, np.int64)).op("Gather", kept.op("Cast", to=_INT64))
        else:
            # Written as 1 / zoom, onnxruntime would merge the two operations into one division.
            positions = kept * (step.like(2) / (scaled / source * 2))
        return positions.op("Floor").clipped(0, last), (kept * 0 + 1).op("Cast", to=_FLOAT)
    reach, kernel = _PILLOW.get(interpolation, _PILLOW["bilinear"])
    width = step.op("Max", 1) if interpolation in _PILLOW else step.like(1)
    centres = (kept + 0.5) * step - 0.5
    taps = (centres - width * reach).op("Floor") + step.like(1).op("Range", width * (2 * reach) + 1, 1)
    inside = taps.clipped(0, last)
    weights = kernel(((taps - centres) / width).op("Abs").op("Cast", to=_FLOAT))
    weights *= (taps - inside).op("Abs").op("Cast", to=_FLOAT).below(0.5)
    total = weights.op("ReduceSum", [1]) if weights.editor.opset >= 13 else weights.op("ReduceSum", axes=[1])
    return inside, weights / total


def _whole(pixels: _Term) -> _Term:
    return (pixels + 0.5).op("Floor").clipped(0, 255)
