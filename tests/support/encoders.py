"""A small BERT-like encoder, exported from PyTorch."""

import numpy as np
import torch
from torch import nn

from edgekit.frontend.pytorch import _quiet


class Layer(nn.Module):
    def __init__(self, width, heads, attention):
        super().__init__()
        self.heads, self.attention = heads, attention
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x, keep):
        batch, length, width = x.shape
        parts = (part(x).view(batch, length, self.heads, -1) for part in (self.query, self.key, self.value))
        q, k, v = (part.transpose(1, 2) for part in parts)
        if self.attention == "sdpa":
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, keep)
        else:
            scores = q @ k.transpose(-1, -2) / (width // self.heads) ** 0.5
            mixed = scores.masked_fill(~keep, torch.finfo(x.dtype).min).softmax(-1) @ v
        x = self.first(x + self.out(mixed.transpose(1, 2).reshape(batch, length, width)))
        return self.second(x + self.feed(x))


class Encoder(nn.Module):
    def __init__(self, attention="eager", *, width=32, heads=4, layers=2):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(100, width)
        self.layers = nn.ModuleList(Layer(width, heads, attention) for _ in range(layers))

    def forward(self, ids, mask):
        x = self.words(ids)
        for layer in self.layers:
            x = layer(x, mask[:, None, None, :] > 0)
        return x


def export(module, path, *, dynamo, opset):
    """With a free batch and length."""
    example = torch.ones(2, 5, dtype=torch.long), torch.ones(2, 5, dtype=torch.long)
    axes = {0: "batch", 1: "length"}
    free = {"dynamic_shapes": [axes, axes]} if dynamo else {"dynamic_axes": {"ids": axes, "mask": axes}}
    names = {"input_names": ["ids", "mask"], "output_names": ["hidden"]}
    with _quiet():
        torch.onnx.export(
            module.eval(), example, path, dynamo=dynamo, opset_version=opset, verbose=False, **names, **free
        )
    return path


def tokens():
    """Padding at the end, at the start, in between, and nowhere."""
    mask = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [1, 0, 1, 0, 1, 1], [1] * 6])
    return {"ids": np.random.default_rng(5).integers(0, 100, mask.shape), "mask": mask}
