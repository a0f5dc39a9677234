"""What a bundle carries for applications: `infer.py`, a README, and the `param.yaml` of TI's apps.

The keys follow its readers: edgeai-dl-inferer, in Python and C++, and edgeai-gst-apps.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir
import yaml

from edgekit.bundle import ARTIFACTS, INFER, MODEL, PARAMS, README, Manifest
from edgekit.data.preprocess import before_crop, channel_axis, listed
from edgekit.recipe import Preprocess
from edgekit.resources import asset
from edgekit.tensors import TensorSpec
from edgekit.tidl.model_file import unsteady_nodes
from edgekit.tidl.options import META_ARCH_TYPE

_FILTERS = {
    "bilinear": "Pillow's BILINEAR, antialiased",
    "bicubic": "Pillow's BICUBIC, antialiased",
    "lanczos": "Pillow's LANCZOS, antialiased",
    "nearest": "Pillow's NEAREST",
    "area": "OpenCV's INTER_AREA",
    "opencv-linear": "OpenCV's INTER_LINEAR",
    "opencv-nearest": "OpenCV's INTER_NEAREST",
}
_PAGE = """# {name}

For the TDA4VM with SDK {sdk}. {state}

    python3 infer.py INPUT{flag} [-o RESULTS.npz]

INPUT is an image, or an .npy or .npz in the units of your own model. From Python:

    from infer import Model
    model = Model({argument})
    outputs = model.run_image(rgb)  # or model.run({{name: array}})

## Inputs of model/model.onnx

{inputs}

`sim.onnx`, which `--cpu` runs, takes the inputs of your own model instead.

## Outputs

{outputs}

TIDL may add axes of size 1, so reshape each output.

## In your own onnxruntime session

    providers                 TIDLExecutionProvider, CPUExecutionProvider
    provider options          artifacts_folder = the absolute path of artifacts/
    graph optimization level  ORT_DISABLE_ALL, because the artifacts index the graph's nodes
    environment               TIDL_RT_ONNX_VARDIM=1

onnxruntime can fall back to the CPU without an error. `infer.py` shows how to tell.

## TI's apps

edgeai-gst-apps read `param.yaml` when `model_path` names this folder.

{limits}
"""
_ONNX_TYPES = {"float32": "float", "float64": "double"}
_UNKNOWN_TASK = "other"  # not null, which the C++ reader cannot take as text


def write_application(manifest: Manifest, folder: Path) -> None:
    (folder / INFER).write_bytes(asset(f"board/{INFER}").read_bytes())
    compiled = manifest.compiled
    page = _PAGE.format(
        name=manifest.name,
        sdk=manifest.tools,
        state=f"Compiled in {manifest.bits} bits." if compiled else "Not compiled: only the simulation runs.",
        flag=" [--cpu]" if compiled else " --cpu",
        argument="" if compiled else "cpu=True",
        inputs="\n".join(f"    {line}" for spec in manifest.inputs for line in _input(manifest, spec)),
        outputs="\n".join(f"    {_tensor(spec, spec.dtype)}" for spec in manifest.outputs),
        limits="\n".join(f"- {limit}" for limit in _limits(manifest, folder)),
    )
    (folder / README).write_bytes(page.encode(errors="replace"))


def _limits(manifest: Manifest, folder: Path) -> Iterator[str]:
    if not manifest.compiled:
        yield "They need a compiled bundle."
    elif nodes := unsteady_nodes(ir.load(folder / MODEL)):
        yield (
            f"**Do not use them with this model.** They let onnxruntime optimize it, which changes "
            f"{len(nodes)} node(s), such as {nodes[0]!r}. The artifacts then index the wrong nodes."
        )
    yield from app_limits(manifest)
    yield "They scale frames with their own filter, which `eval` does not measure."


def _tensor(spec: TensorSpec, dtype: str) -> str:
    return f"{json.dumps(spec.name, ensure_ascii=False)}: {dtype} {list(spec.shape)}"


def _input(manifest: Manifest, spec: TensorSpec) -> Iterator[str]:
    yield _tensor(spec, board_dtype(manifest, spec))
    axis, settings = channel_axis(spec.shape), manifest.preprocess
    adapter = manifest.adapters.get(spec.name)
    if axis is None or not (adapter or spec.dtype == "uint8"):
        yield "  values   as your own model takes them"
        return
    layout = "NHWC" if axis == len(spec.shape) - 1 else "NCHW"
    yield f"  layout   {layout[-len(spec.shape) :]}"
    yield f"  colours  {'grey' if spec.shape[axis] == 1 else 'BGR' if settings.bgr else 'RGB'}"
    yield f"  resize   {_resize(settings)}"
    yield f"  filter   {_FILTERS[settings.interpolation]}"
    yield "  values   pixels from 0 to 255; do not normalise them"
    if adapter:
        yield f"           (the model subtracts {list(adapter.mean)} and divides by {list(adapter.std)})"


def _resize(settings: Preprocess) -> str:
    if settings.resize == "crop":
        return f"scale to cover the input's size divided by {settings.crop_share:g}, then take the centre"
    if settings.resize == "letterbox":
        return (
            f"scale to fit, place at the {settings.pad_position}, and pad with {listed(settings.pad_color)}"
        )
    return "stretch to the input's size"


@dataclass(frozen=True)
class _Picture:
    """The first input, the only one that TI's apps feed."""

    layout: str
    channels: int
    height: int
    width: int


def write_params(manifest: Manifest, folder: Path) -> None:
    picture, task = _picture(manifest), _task(manifest)
    session = {
        "session_name": "onnxrt",
        "target_device": "TDA4VM",
        "model_folder": MODEL.partition("/")[0],
        "model_path": MODEL,
        "artifacts_folder": ARTIFACTS,
        "input_data_layout": picture and picture.layout,
        **_normalisation(manifest, picture),
        "input_details": [_details(spec, board_dtype(manifest, spec)) for spec in manifest.inputs],
        "output_details": [_details(spec, spec.dtype) for spec in manifest.outputs],
        "tensor_bits": manifest.bits,
        "runtime_options": dict(manifest.options),
    }
    # TIDL's detection layer gives a box, a score and a label; the apps want the label before the score.
    boxes = {"formatter": {"src_indices": [5, 4], "dst_indices": [4, 5]}, "normalized_detections": False}
    params = {
        "task_type": task,
        "session": session,
        "preprocess": _preprocess(manifest, picture, task) if picture else {},
        "postprocess": boxes if task == "detection" else {},
    }
    (folder / PARAMS).write_bytes(yaml.safe_dump(params, sort_keys=False).encode())


def board_dtype(manifest: Manifest, spec: TensorSpec) -> str:
    return "uint8" if spec.name in manifest.adapters else spec.dtype


def app_limits(manifest: Manifest) -> list[str]:
    """Where TI's apps cannot do with this bundle what `eval` does."""
    picture, task, resize = _picture(manifest), _task(manifest), manifest.preprocess.resize
    if (
        picture is None
        or picture.channels != 3
        or len(manifest.inputs) > 1
        or manifest.inputs[0].shape[0] > 1
    ):
        return ["They cannot run this model: they feed one colour image to one 4-D input."]
    limits = []
    if task == _UNKNOWN_TASK:
        limits.append(
            "They draw class scores, masks (`--argmax`) and boxes that TIDL decodes (`--prototxt`). "
            "These outputs need post-processing of your own."
        )
    if task == "classification" and (resize != "crop" or picture.height != picture.width):
        limits.append(
            f"They scale a classifier's frames by the shorter side and crop, unlike `{resize}` here."
        )
    elif task != "classification" and resize != "stretch":
        limits.append(f"They stretch each frame, and this model was calibrated with `{resize}`.")
    if (interpolation := manifest.preprocess.interpolation) not in ("bilinear", "opencv-linear"):
        limits.append(f"They have no setting for the `{interpolation}` interpolation.")
    if wide := [spec.name for spec in manifest.outputs if spec.dtype == "int64"]:
        limits.append(f"Their GStreamer elements may misread the int64 output {wide[0]!r}.")
    return limits


def _details(spec: TensorSpec, dtype: str) -> dict[str, Any]:
    return {"name": spec.name, "shape": list(spec.shape), "type": f"tensor({_ONNX_TYPES.get(dtype, dtype)})"}


def _picture(manifest: Manifest) -> _Picture | None:
    shape = manifest.inputs[0].shape
    if len(shape) != 4 or (axis := channel_axis(shape)) is None:
        return None
    return _Picture("NCHW", *shape[1:]) if axis == 1 else _Picture("NHWC", shape[3], *shape[1:3])


def _task(manifest: Manifest) -> str:
    """Named only where the outputs have the very form that the apps draw."""
    first, count = manifest.outputs[0], len(manifest.outputs)
    sizes = [size for size in first.shape if size != 1]
    if META_ARCH_TYPE in manifest.options:
        return "detection" if (count, first.shape[-1:]) in ((1, (6,)), (2, (5,))) else _UNKNOWN_TASK
    if first.dtype.startswith("float"):
        return "classification" if count == len(sizes) == 1 else _UNKNOWN_TASK
    return "segmentation" if len(sizes) == 2 and len(first.shape) > 2 else _UNKNOWN_TASK


def _normalisation(manifest: Manifest, picture: _Picture | None) -> dict[str, Any]:
    """What the app must apply as `(pixel - mean) * scale`: nothing, where the model takes pixels."""
    takes_pixels = not board_dtype(manifest, manifest.inputs[0]).startswith("float")
    mean = scale = None  # the C++ reader applies any values, whatever input_optimization says
    if picture and not takes_pixels:
        channels, settings = picture.channels, manifest.preprocess
        mean = (list(settings.mean) * channels)[:channels]
        scale = [1 / std for std in settings.std * channels][:channels]
    return {"input_optimization": takes_pixels, "input_mean": mean, "input_scale": scale}


def _preprocess(manifest: Manifest, picture: _Picture, task: str) -> dict[str, Any]:
    size, settings = (picture.height, picture.width), manifest.preprocess
    # The apps crop only for a classifier. For any other task, `resize` is the size of the tensor.
    crops = task == "classification" and settings.resize == "crop"
    pads = settings.resize == "letterbox"
    return {
        "resize": before_crop(max(size), settings) if crops else list(size),  # one number is the shorter side
        "crop": list(size),
        "data_layout": picture.layout,
        "reverse_channels": settings.bgr,
        # These two are read by TI's benchmark, not by the apps.
        "resize_with_pad": [True, "corner"] if pads and settings.pad_position == "top-left" else pads,
        "pad_color": list(settings.pad_color) if len(settings.pad_color) > 1 else settings.pad_color[0],
    }
