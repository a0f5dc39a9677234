"""Published transformers through `optimize --fuse --fp16`, from both of PyTorch's exporters.

    pip install ".[torch,bench]"
    python benchmarks/fusion.py [HUGGING_FACE_NAME ...]

Prints a Markdown table. The cosine is that of mean-pooled embeddings, on the worst of a padded batch.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch
import transformers

import edgekit

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small", "distilbert/distilgpt2"]
SENTENCES = [
    "Stop.",
    "A cyclist waits at the red light.",
    "The left lane is closed for two kilometres, so merge early and keep your distance from the lorry ahead.",
    "How do I get a neural network onto an embedded board?",
]


class Hidden(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).last_hidden_state


def inputs_for(name, model):
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return {key: batch[key] for key in ("input_ids", "attention_mask")}


def export(model, inputs, path, dynamo):
    axes = {0: "batch"} if "pixel_values" in inputs else {0: "batch", 1: "length"}
    if dynamo:
        options = {"dynamic_shapes": (tuple(axes for _ in inputs),), "verbose": False}
    else:  # below opset 17, LayerNorm is spelled out too
        options = {"dynamic_axes": dict.fromkeys(inputs, axes), "opset_version": 14}
    module = Hidden(model, list(inputs)).eval()
    torch.onnx.export(
        module, tuple(inputs.values()), path, input_names=list(inputs), dynamo=dynamo, **options
    )


def embeddings(path, inputs):
    hidden = ort.InferenceSession(path).run(None, {key: value.numpy() for key, value in inputs.items()})[0]
    mask = inputs["attention_mask"].numpy()[..., None] if "attention_mask" in inputs else 1
    pooled = (hidden.astype(np.float64) * mask).sum(1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def measure(name, attention, dynamo, folder):
    model = transformers.AutoModel.from_pretrained(name, attn_implementation=attention)
    model.config.use_cache = False
    inputs, source = inputs_for(name, model), folder / "source.onnx"
    export(model, inputs, source, dynamo)
    (done,) = edgekit.optimize(source, output=folder / "out.onnx", fuse=True, fp16=True).models
    cosine = (embeddings(source, inputs) * embeddings(done.output, inputs)).sum(1).min()
    kinds = done.fused.attention, done.fused.layer_norm, done.fused.gelu
    counts = [f"{kind.fused} ({kind.already})" if kind.already else str(kind.fused) for kind in kinds]
    return [*counts, f"{done.bytes_after / done.bytes_before:.1%}", f"{cosine:.6f}"]


if __name__ == "__main__":
    print("| Model | Export | Attention | LayerNorm | Gelu | Size | Cosine |\n" + "|---" * 7 + "|")
    for name, dynamo, attention in itertools.product(
        sys.argv[1:] or MODELS, (False, True), ("eager", "sdpa")
    ):
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(name, attention, dynamo, Path(folder))
        how = f"{'dynamo' if dynamo else 'TorchScript'}, {attention}"
        print("| " + " | ".join([name.partition("/")[2], how, *figures]) + " |", flush=True)
