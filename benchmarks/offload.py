"""Take well-known architectures through `inspect` and `compile`, and print their offload in Markdown."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from PIL import Image

import edgekit
from edgekit.errors import EdgekitError

FRAMES = 8
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
SDKS = ("8.6", "9.0", "9.1", "9.2", "10.0", "10.1", "11.0", "11.1", "11.2")
OUTPUT_AXES = {"Conv": 0, "Gemm": 0, "ConvTranspose": 1, "MatMul": 1}
MODELS = {  # the definition in architectures.py: its title, input size and weights
    "mobilenet_v2": ("MobileNetV2", 160, "random"),
    "mobilenet_v3_small": ("MobileNetV3-Small", 160, "random"),
    "efficientnet_b0": ("EfficientNet-B0", 160, "random"),
    "DeepLabV3": ("DeepLabV3, ResNet-18", 192, "trained backbone"),
    "UNet": ("U-Net", 96, "random"),
    "AnchorDetector": ("YOLOv5 style", 160, "random"),
    "DistributionDetector": ("YOLOv8 style", 160, "random"),
    "ViT": ("ViT-S/14", 112, "trained"),
}


def normalised(images, size):
    pixels = np.stack([Image.open(image).convert("RGB").resize((size, size)) for image in images])
    return ((pixels - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32, order="C")


def export(name, images, path):
    import architectures
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(2)
    batch = torch.from_numpy(normalised(images, MODELS[name][1]))
    model = getattr(architectures, name)().eval()
    # Without statistics from real frames, the activations of a random network die out.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) and not layer.num_batches_tracked:
            layer.train().momentum = 1.0
    with torch.no_grad():
        model(batch)
    torch.onnx.export(model.eval(), (batch[:1],), verbose=False).save(path, external_data=False)


def offload(plan):
    return f"{plan.subgraphs} / {plan.mac_share:.1%} / {len(plan.cpu_nodes)}"


def planned(path, sdk):
    try:
        return offload(edgekit.inspect(path, sdk=sdk).after)
    except EdgekitError as error:
        return f"refused: {error.cause}"


def compiled(path, images):
    with tempfile.TemporaryDirectory() as scratch:
        frames = Path(scratch, "frames")
        frames.mkdir()
        for image in images:
            shutil.copy(image, frames)
        try:
            result = edgekit.compile(
                path, frames, Path(scratch, "bundle"), mean=MEAN, std=STD, toolchain="none"
            )
        except EdgekitError as error:
            return f"refused: {error.cause}"
    return f"bundle, {min(output.sqnr_db for output in result.expected.outputs):.1f} dB"


def control(path, images):
    """SQNR of the float model with only its weights rounded, to 8 bits per output channel."""
    model = onnx.load(path)
    size = model.graph.input[0].type.tensor_type.shape.dim[-1].dim_value
    feeds = [{model.graph.input[0].name: frame[None]} for frame in normalised(images, size)]

    def results():
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return np.array([session.run(None, feed)[0] for feed in feeds], np.float64)

    wanted = results()
    users = {node.input[1]: node.op_type for node in model.graph.node if len(node.input) > 1}
    for tensor in model.graph.initializer:
        if (axis := OUTPUT_AXES.get(users.get(tensor.name))) is not None:
            values = onnx.numpy_helper.to_array(tensor)
            others = tuple(k for k in range(values.ndim) if k != axis)
            step = abs(values).max(others, keepdims=True).clip(1e-20) / 127
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.round(values / step) * step, tensor.name))
    return f"{10 * np.log10(np.square(wanted).sum() / np.square(wanted - results()).sum()):.1f} dB"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)} (default: all)")
    parser.add_argument("--cache", type=Path, default=Path("build/offload"), help="keeps the ONNX files")
    parser.add_argument("--images", type=Path, default=Path(__file__).parents[1] / "calib/demo/calib")
    options = parser.parse_args()
    images = sorted(options.images.glob("*.jpg"))
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"unknown model: {', '.join(unknown)}")
    if len(images) < FRAMES:
        parser.error(f"{options.images} holds fewer than {FRAMES} .jpg files")
    options.cache.mkdir(parents=True, exist_ok=True)
    header = ("Model", "Input", "Weights", *SDKS, "`compile`, simulated SQNR", "Control")
    row(*header)
    row(*["---"] * len(header))
    for name in options.models or MODELS:
        path = options.cache / f"{name}.onnx"
        if not path.exists():
            export(name, images[:32], path)
        plans = [planned(path, sdk) for sdk in SDKS]
        row(*MODELS[name], *plans, compiled(path, images[:FRAMES]), control(path, images[:FRAMES]))


if __name__ == "__main__":
    main()
