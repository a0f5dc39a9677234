"""What a bundle carries for the user's own application: `infer.py`, and a README on how to call the model."""

import json
from collections.abc import Iterator
from pathlib import Path

import onnx

from edgekit.assets import asset
from edgekit.bundle import INFER, MODEL, README, Manifest, TensorSpec
from edgekit.data.preprocess import channel_axis, listed
from edgekit.graph.simplification import simplified_nodes
from edgekit.recipe import Preprocess
from edgekit.tidl.params import app_limits, board_dtype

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


def write_application(manifest: Manifest, folder: Path) -> None:
    (folder / INFER).write_bytes(asset(f"board/{INFER}").read_bytes())
    compiled = manifest.compiled
    page = _PAGE.format(
        name=manifest.name,
        sdk=manifest.sdk_tag or manifest.sdk,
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
    elif nodes := simplified_nodes(onnx.load(folder / MODEL)):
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
