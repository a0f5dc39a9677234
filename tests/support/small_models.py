"""Small models written in ONNX's text form, and frames for them."""

import numpy as np
import onnx
import onnxruntime as ort
from PIL import Image


def build(text, opset=17, ir_version=8, **weights):
    """A weight is an array, or a shape to be filled at random. One named `var` is positive."""
    imports = f'"": {opset}' + (', "local": 1' if "local." in text else "")
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> g {text}")
    rng = np.random.default_rng(0)
    for name, values in weights.items():
        if isinstance(values, tuple):
            values = rng.uniform(0.5 if name == "var" else -1, 1, values).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def session(model):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, feed):
    loaded = session(model)
    return dict(zip((value.name for value in loaded.get_outputs()), loaded.run(None, feed), strict=True))


def random_frames(model, count):
    """Per input, `count` frames on a new first axis. A free size is 1."""
    rng, stored, frames = np.random.default_rng(1), {t.name for t in model.graph.initializer}, {}
    for value in model.graph.input:
        if value.name not in stored:
            kind = value.type.tensor_type
            shape = (count, *(size.dim_value or 1 for size in kind.shape.dim))
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            drawn = rng.uniform(-1, 1, shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
            frames[value.name] = drawn.astype(dtype)
    return frames


def write_images(folder, shape, count=6):
    folder.mkdir()
    images = np.random.default_rng(2).integers(0, 256, (count, *shape), np.uint8)
    for number, pixels in enumerate(images):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return images
