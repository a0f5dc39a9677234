"""`param.yaml`, which describes a bundle to TI's own apps."""

from pathlib import Path
from typing import Any

import yaml

from edgekit.bundle import ARTIFACTS, MODEL, PARAMS, Manifest, TensorSpec
from edgekit.data.preprocess import LETTERBOX_GREY

_ONNX_TYPES = {"float32": "float", "float64": "double"}


def write_params(manifest: Manifest, folder: Path) -> None:
    preprocess = _preprocess(manifest)
    session = {
        "session_name": "onnxrt",
        "target_device": "TDA4VM",
        "model_folder": MODEL.partition("/")[0],
        "model_path": MODEL,
        "artifacts_folder": ARTIFACTS,
        "input_data_layout": preprocess.get("data_layout"),
        **_normalisation(manifest),
        "input_details": [
            _details(spec, "uint8" if spec.name in manifest.adapters else spec.dtype)
            for spec in manifest.inputs
        ],
        "output_details": [_details(spec, spec.dtype) for spec in manifest.outputs],
        "tensor_bits": manifest.bits,
        "runtime_options": dict(manifest.options),
    }
    # A graph does not tell its task, and a wrong one would make TI's apps misread the outputs.
    params = {"task_type": None, "session": session, "preprocess": preprocess, "postprocess": {}}
    (folder / PARAMS).write_text(yaml.safe_dump(params, sort_keys=False), encoding="utf-8")


def _details(spec: TensorSpec, dtype: str) -> dict[str, Any]:
    return {"name": spec.name, "shape": list(spec.shape), "type": f"tensor({_ONNX_TYPES.get(dtype, dtype)})"}


def _channel_axis(manifest: Manifest) -> int | None:
    """Of the first input, the only one that TI's apps feed. None if that is no image."""
    spec = manifest.inputs[0]
    if len(spec.shape) != 4:
        return None
    if spec.name in manifest.adapters:
        return manifest.adapters[spec.name].channel_axis
    return next((axis for axis in (1, 3) if spec.shape[axis] in (1, 3)), None)


def _normalisation(manifest: Manifest) -> dict[str, Any]:
    """What the app must apply as `(pixel - mean) * scale`: nothing, where the model does it itself."""
    spec, axis = manifest.inputs[0], _channel_axis(manifest)
    inside_model = spec.name in manifest.adapters
    mean = scale = None
    if axis is not None and not inside_model:
        channels, settings = spec.shape[axis], manifest.preprocess
        mean = (list(settings.mean) * channels)[:channels]
        scale = [1 / std for std in settings.std * channels][:channels]
    return {"input_optimization": inside_model, "input_mean": mean, "input_scale": scale}


def _preprocess(manifest: Manifest) -> dict[str, Any]:
    shape, axis, settings = manifest.inputs[0].shape, _channel_axis(manifest), manifest.preprocess
    if axis is None:
        return {}
    height, width = shape[2:] if axis == 1 else shape[1:3]
    return {
        # One number scales the shorter side, keeping the aspect ratio. A crop keeps 7/8, as in 224 of 256.
        "resize": max(height, width) * 8 // 7 if settings.resize == "crop" else [height, width],
        "crop": [height, width],
        "data_layout": "NCHW" if axis == 1 else "NHWC",
        "reverse_channels": settings.bgr,
        "resize_with_pad": settings.resize == "letterbox",
        "pad_color": LETTERBOX_GREY,
    }
