"""A model that takes an image file's bytes, checked against edgekit's own preprocessing."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import onnx_ir as ir
from PIL import Image

from edgekit.data import images
from edgekit.data.preprocess import ImageInput, channel_axis
from edgekit.errors import CheckFailed, InputError
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import name_of, spec_of
from edgekit.graph.session import Session
from edgekit.optimizer.embedding_graph import DOMAIN, INTERPOLATIONS, add_preprocessing
from edgekit.optimizer.running import Reference, session_of
from edgekit.recipe import Preprocess
from edgekit.resources import require_extra
from edgekit.shell import quoted
from edgekit.tensors import Array, Feed, TensorSpec

LEVELS = 3  # of 255: the decoder and each of two passes may round the other way
MEAN_LEVELS = 0.5
_JPEG_LEVELS = 2  # a larger mean difference in decoding gets a warning
_MOST_IMAGES = 16


@dataclass(frozen=True, kw_only=True)
class Embedded:
    input: str  # takes the bytes of one PNG or JPEG file, as uint8
    replaces: str
    preprocess: Preprocess
    images: int
    generated: bool  # false if the images are the user's
    max_levels: float  # the largest difference from edgekit's preprocessing, where decoders agree
    jpeg_mean_levels: float | None  # the worst JPEG's mean difference, its decoding included


def extensions_library() -> str:
    return str(
        require_extra("extensions", "--embed-preprocessing", "onnxruntime_extensions").get_library_path()
    )


def image_inputs(graph: ir.Graph, shapes: Mapping[str, tuple[int, ...]]) -> list[TensorSpec]:
    specs = [replace(spec, shape=shapes.get(spec.name, spec.shape)) for spec in map(spec_of, graph.inputs)]
    found = [spec for spec in specs if channel_axis(spec.shape) is not None]
    return [spec for spec in found if len(spec.shape) == 4] or found


def image_input(graph: ir.Graph, shapes: Mapping[str, tuple[int, ...]], settings: Preprocess) -> TensorSpec:
    """The one input that takes an image, with all its sizes, if `settings` can be embedded for it."""
    if settings.interpolation not in INTERPOLATIONS:
        raise InputError(
            f"The interpolation `{settings.interpolation}` cannot be embedded.",
            f"Choose one of: {', '.join(INTERPOLATIONS)}.",
        )
    found = image_inputs(graph, shapes)
    if len(found) != 1:
        raise InputError(
            f"--embed-preprocessing needs one input that takes an image, and the model has {len(found)}: its "
            f"inputs are {', '.join(f'{value.name} {value.shape}' for value in graph.inputs)}.",
            "Images need NCHW or NHWC with 1 or 3 channels. Give free sizes with --shape NAME=1,3,H,W.",
        )
    spec = found[0]
    if min(spec.shape[-3:]) <= 0 or max(spec.shape[:-3], default=1) > 1:
        raise InputError(
            f"An embedded decoder gives one image of a fixed size, and `{spec.name}` is {list(spec.shape)}.",
            f"Give free sizes with --shape {quoted(spec.name)}=1,3,H,W, or export with a batch of 1.",
        )
    spec = replace(spec, shape=tuple(max(size, 1) for size in spec.shape))
    ImageInput(spec, settings)  # refuses a type, mean or std that does not suit
    return spec


def embed(
    model: ir.Model, spec: TensorSpec, settings: Preprocess, frame: Feed, paths: Sequence[Path]
) -> tuple[Embedded, Reference, list[str]]:
    """Edit `model`, and return findings, a reference for it and warnings. `frame` feeds other inputs."""
    old = next(value for value in model.graph.inputs if value.name == spec.name)
    alone = ir.val("pixels", old.dtype)
    front = ir.Model(
        ir.Graph([alone], [alone], nodes=[], opset_imports={"": model.opset_imports[""]}, name="front"),
        ir_version=model.ir_version,
    )
    front_input = _prepend(front, alone, spec, settings)
    session, target = Session(ir.to_proto(front), library=extensions_library()), ImageInput(spec, settings)

    def tensor(content: bytes) -> Array:
        return next(iter(session.run({front_input: np.frombuffer(content, np.uint8)}).values()))

    def levels(content: bytes, image: Image.Image) -> Array:
        got, wanted = tensor(content), target.tensor(image)
        rounding = np.spacing(abs(wanted)) if wanted.dtype == np.float16 else 0
        difference = np.moveaxis((abs(got.astype(float) - wanted) - rounding).clip(0), target.axis, -1)
        return np.asarray(difference * (target.adapter.std if target.adapter else 1))

    paths = paths[:: -(-len(paths) // _MOST_IMAGES) or 1]
    probes = [*_generated(target.size)]
    copies = ((str(path), _encoded(images.read_image(path), "PNG")) for path in paths)
    worst = 0.0
    for index, (name, probe) in enumerate(chain(probes, copies)):
        off = levels(probe, _decoded(probe))
        worst = max(worst, float(off.max()))
        # Pillow orders its two passes by size and version. That shows where a filter overshoots 0 or 255,
        # which the generated images avoid and the user's may not.
        if not (off.mean() <= MEAN_LEVELS and (off.max() <= LEVELS + 0.01 or index >= len(probes))):
            raise CheckFailed(
                f"The embedded preprocessing differs from edgekit's on {name} by up to {off.max():.3g} pixel "
                f"levels, and {off.mean():.2g} on average.",
                "Nothing was written. Upgrade onnxruntime-extensions, or preprocess outside the model.",
            )
    target.require_plausible()
    warnings, jpeg_means = [], []
    for path in paths:
        if obstacle := _obstacle(path):
            warnings.append(f"{path} {obstacle}: convert such files before the model gets them.")
            continue
        content = path.read_bytes()
        mean = float(levels(content, images.read_image(path)).mean())
        jpeg_means += [mean] * content.startswith(b"\xff\xd8")
        if mean > _JPEG_LEVELS:
            warnings.append(
                f"The embedded decoder and Pillow differ on {path} by {mean:.1f} levels on average."
            )

    wanted = session_of(model).run(frame | {spec.name: tensor(probe)})
    name = _prepend(model, old, spec, settings)
    feed = frame | {name: np.frombuffer(probe, np.uint8)}
    found = Embedded(
        input=name,
        replaces=spec.name,
        preprocess=settings,
        images=len(paths or probes),
        generated=not paths,
        max_levels=round(worst, 2),
        jpeg_mean_levels=max(jpeg_means, default=None),
    )
    return found, Reference([feed], [wanted]), warnings


def _prepend(model: ir.Model, old: ir.Value, spec: TensorSpec, settings: Preprocess) -> str:
    """Compute the input `old` from a new one, and return that one's name."""
    graph, editor = model.graph, Editor(model)
    first = next(iter(graph), None)
    content = ir.val(editor.fresh("image_bytes"), ir.DataType.UINT8, ["image_byte_count"])
    decoded = ir.val(editor.fresh("preprocess/decoded"), ir.DataType.UINT8, [None, None, None])
    # The default order, BGR, scrambles grey JPEG files.
    decoder = ir.node(
        "DecodeImage",
        [content],
        {"color_space": "rgb"},
        domain=DOMAIN,
        outputs=[decoded],
        name=editor.fresh("preprocess/DecodeImage"),
    )
    if first is None:
        graph.append(decoder)
    else:
        graph.insert_before(first, decoder)
    new = add_preprocessing(editor.at(first, "preprocess"), decoded, spec, settings)
    graph.inputs[graph.inputs.index(old)] = content
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    new.name = name_of(old)
    model.opset_imports.setdefault(DOMAIN, 1)
    return name_of(content)


def _obstacle(path: Path) -> str | None:
    with images.opened(path) as image:
        if image.format not in ("PNG", "JPEG", "MPO") or image.mode == "CMYK":
            return f"is {image.mode} {image.format}, which the embedded decoder cannot read"
        if images.is_turned(image):
            return "is turned by its EXIF data, which the embedded decoder ignores"
    return None


def _generated(size: tuple[int, int]) -> Iterator[tuple[str, bytes]]:
    """Noise shows any shift or wrong filter. JPEG decoders agree unless colour is subsampled."""
    rng, (width, height) = np.random.default_rng(0), size
    for mode, kind, shape in (
        ("RGB", "PNG", (height, width)),
        ("L", "JPEG", (height // 2 + 3, width + 5)),
        ("RGB", "JPEG", (height * 2 + 7, width + 2)),
        ("RGB", "PNG", (height + 9, width * 2 + 1)),
    ):
        image = Image.fromarray(rng.integers(64, 192, (*shape, 3), np.uint8)).convert(mode)
        yield f"a generated {mode} {kind}", _encoded(image, kind)


def _encoded(image: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, quality=100, subsampling=0, compress_level=1)
    return file.getvalue()


def _decoded(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content)).convert("RGB")
