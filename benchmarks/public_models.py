"""Take the models of public_models.toml through `inspect` and `compile`, and print a table in Markdown.

    python benchmarks/public_models.py IMAGES [MODEL ...]

A model that is not in --models yet is downloaded or exported. With TI's tools, `compile` checks each.
"""

import argparse
import tempfile
import tomllib
import urllib.request
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import edgekit

MODELS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def fetch(entry, path):
    if "github" in entry:
        repository, commit, name = entry["github"]
        urllib.request.urlretrieve(f"https://github.com/{repository}/raw/{commit}/{name}", path)
        return
    import timm
    import torch

    model = timm.create_model(entry["timm"], pretrained=True).eval()
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), verbose=False).save(path, external_data=False)


def frames_for(model, images, scratch):
    """The images, unless the model takes them with a fourth channel of ones."""
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    if shape[-1] != 4:
        return images
    pictures = (Image.open(file).convert("RGB").resize(shape[2:0:-1]) for file in sorted(images.iterdir()))
    pixels = np.stack(list(pictures)).astype(np.float32)
    np.save(scratch / "frames.npy", np.pad(pixels, [(0, 0)] * 3 + [(0, 1)], constant_values=1))
    return scratch / "frames.npy"


def cells(entry, path, images, tools):
    settings, model = entry.get("settings", {}), onnx.load(path)
    plan = edgekit.inspect(path, shape=settings.get("shape"))
    yield from (entry["title"], model.producer_name, plan.after.subgraphs, f"{plan.after.mac_share:.1%}")
    with tempfile.TemporaryDirectory() as scratch:
        frames = frames_for(model, images, Path(scratch))
        result = edgekit.compile(path, frames, Path(scratch, "bundle"), **settings, **tools)
    yield f"{result.quantization.wide_share:.0%}"
    yield f"{min(output.sqnr_db for output in result.expected.outputs):.1f}"
    doubts = [
        check.code or f"{check.name} unchecked" for check in result.checks if check.status != "confirmed"
    ]
    yield ", ".join(doubts) or ("confirmed" if result.compiled else "not compiled")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path, help="a folder of calibration images")
    parser.add_argument("names", nargs="*", metavar="MODEL", help="default: all")
    parser.add_argument("--models", type=Path, default=Path("build/public"), help="keeps the ONNX files")
    parser.add_argument("--toolchain", default="none")
    parser.add_argument("--toolchain-python")
    given = parser.parse_args()
    given.models.mkdir(parents=True, exist_ok=True)
    tools = {"toolchain": given.toolchain, "toolchain_python": given.toolchain_python}
    print(
        "| Model | Exporter | Subgraphs | Work offloaded | In 16 bits | SQNR, dB | Checks |\n"
        + "|---" * 7
        + "|"
    )
    for name in given.names or MODELS:
        if not (path := given.models / f"{name}.onnx").exists():
            fetch(MODELS[name], path)
        row = []
        try:
            for cell in cells(MODELS[name], path, given.images, tools):
                row.append(str(cell))
        except edgekit.EdgekitError as error:
            row.append(f"{name} is refused: {error.cause}")
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
