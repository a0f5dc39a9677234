"""Compact PyTorch definitions of well-known networks, for the offload benchmark."""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F


def conv(inputs, outputs, kernel=1, stride=1, activation=nn.ReLU, groups=1, dilation=1):
    padding = (kernel - 1) // 2 * dilation
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


def published(repository):
    return load_file(hf_hub_download(repository, "model.safetensors"))


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Excite(nn.Sequential):
    def __init__(self, width, squeezed, activation, gate):
        down, up = nn.Conv2d(width, squeezed, 1), nn.Conv2d(squeezed, width, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), down, activation(), up, gate())

    def forward(self, x):
        return x * super().forward(x)


def inverted(inputs, width, outputs, kernel, stride, activation, excite=None):
    layers = [conv(inputs, width, activation=activation)] if width != inputs else []
    layers.append(conv(width, width, kernel, stride, activation, groups=width))
    layers += [excite] if excite else []
    layers.append(conv(width, outputs, activation=nn.Identity))
    return (Residual if stride == 1 and inputs == outputs else nn.Sequential)(*layers)


def staged_classifier(stages, activation, excited):
    layers, inputs = [conv(3, 32, 3, 2, activation)], 32
    for expansion, outputs, repeats, stride, kernel in stages:
        for step in [stride] + [1] * (repeats - 1):
            width = inputs * expansion
            excite = Excite(width, inputs // 4, activation, nn.Sigmoid) if excited else None
            layers.append(inverted(inputs, width, outputs, kernel, step, activation, excite))
            inputs = outputs
    head = conv(inputs, 1280, activation=activation), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, *head, nn.Dropout(0.2), nn.Linear(1280, 1000))


def mobilenet_v2():
    stages = (1, 6, 6, 6, 6, 6, 6), (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1)
    return staged_classifier(zip(*stages, (1, 2, 2, 2, 1, 2, 1), [3] * 7, strict=True), nn.ReLU6, False)


def efficientnet_b0():
    stages = (1, 6, 6, 6, 6, 6, 6), (16, 24, 40, 80, 112, 192, 320), (1, 2, 2, 3, 3, 4, 1)
    strides, kernels = (1, 2, 2, 2, 1, 2, 1), (3, 3, 5, 3, 5, 5, 3)
    return staged_classifier(zip(*stages, strides, kernels, strict=True), nn.SiLU, True)


def mobilenet_v3_small():
    blocks = [  # width, outputs, kernel, stride, squeezed width
        (16, 16, 3, 2, 8),
        (72, 24, 3, 2, 0),
        (88, 24, 3, 1, 0),
        (96, 40, 5, 2, 24),
        *[(240, 40, 5, 1, 64)] * 2,
        (120, 48, 5, 1, 32),
        (144, 48, 5, 1, 40),
        (288, 96, 5, 2, 72),
        *[(576, 96, 5, 1, 144)] * 2,
    ]
    layers, inputs = [conv(3, 16, 3, 2, nn.Hardswish)], 16
    for index, (width, outputs, kernel, stride, squeezed) in enumerate(blocks):
        excite = Excite(width, squeezed, nn.ReLU, nn.Hardsigmoid) if squeezed else None
        activation = nn.ReLU if index < 3 else nn.Hardswish
        layers.append(inverted(inputs, width, outputs, kernel, stride, activation, excite))
        inputs = outputs
    layers += conv(96, 576, activation=nn.Hardswish), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(576, 1024), nn.Hardswish(), nn.Linear(1024, 1000))


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride=1, dilation=1):
        super().__init__()
        self.conv1, self.bn1, _ = conv(inputs, outputs, 3, stride, dilation=dilation)
        self.conv2, self.bn2, _ = conv(outputs, outputs, 3, dilation=dilation)
        self.downsample = (
            conv(inputs, outputs, 1, stride, nn.Identity) if inputs != outputs else nn.Identity()
        )

    def forward(self, x):
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def dilated_resnet18():
    """Trained, with an output stride of 16."""
    net = nn.Sequential()
    net.conv1, net.bn1, net.relu = conv(3, 64, 7, 2)
    net.maxpool = nn.MaxPool2d(3, 2, 1)
    net.layer1 = nn.Sequential(BasicBlock(64, 64), BasicBlock(64, 64))
    net.layer2 = nn.Sequential(BasicBlock(64, 128, 2), BasicBlock(128, 128))
    net.layer3 = nn.Sequential(BasicBlock(128, 256, 2), BasicBlock(256, 256))
    net.layer4 = nn.Sequential(BasicBlock(256, 512), BasicBlock(512, 512, dilation=2))
    weights = published("timm/resnet18.a1_in1k")
    net.load_state_dict({key: value for key, value in weights.items() if not key.startswith("fc.")})
    return net


class DeepLabV3(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = dilated_resnet18()
        self.branches = nn.ModuleList([conv(512, 128), *(conv(512, 128, 3, dilation=d) for d in (6, 12, 18))])
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), conv(512, 128))
        self.head = nn.Sequential(conv(640, 128), conv(128, 128, 3), nn.Conv2d(128, 21, 1))

    def forward(self, image):
        x = self.backbone(image)
        context = F.interpolate(self.pooled(x), x.shape[2:], mode="bilinear")
        x = self.head(torch.cat([*(branch(x) for branch in self.branches), context], 1))
        return F.interpolate(x, image.shape[2:], mode="bilinear")


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64, 128, 256)):
        super().__init__()

        def double(inputs, outputs):
            return nn.Sequential(conv(inputs, outputs, 3), conv(outputs, outputs, 3))

        self.down = nn.ModuleList(map(double, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(double(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, image):
        skips = [self.down[0](image)]
        for down in self.down[1:]:
            skips.append(down(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class TransformerBlock(nn.Module):
    def __init__(self, weights, prefix):
        super().__init__()

        def loaded(layer, *names):
            parts = {key: [weights[f"{prefix}{name}.{key}"] for name in names] for key in ("weight", "bias")}
            layer.load_state_dict({key: torch.cat(tensors) for key, tensors in parts.items()})
            return layer

        self.norm1, self.norm2 = (loaded(nn.LayerNorm(384, 1e-6), f"norm{k}") for k in (1, 2))
        self.qkv = loaded(
            nn.Linear(384, 1152), *(f"attention.attention.{n}" for n in ("query", "key", "value"))
        )
        self.project = loaded(nn.Linear(384, 384), "attention.output.dense")
        self.mlp = nn.Sequential(
            loaded(nn.Linear(384, 1536), "mlp.fc1"), nn.GELU(), loaded(nn.Linear(1536, 384), "mlp.fc2")
        )
        self.gain1, self.gain2 = (nn.Parameter(weights[f"{prefix}layer_scale{k}.lambda1"]) for k in (1, 2))

    def forward(self, x):
        heads = self.qkv(self.norm1(x)).unflatten(2, (3, 6, 64)).permute(2, 0, 3, 1, 4).unbind(0)
        x = x + self.gain1 * self.project(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return x + self.gain2 * self.mlp(self.norm2(x))


class ViT(nn.Module):
    """ViT-S/14 with DINOv2's weights, on 8 x 8 patches."""

    def __init__(self):
        super().__init__()
        weights = published("facebook/dinov2-small")
        self.patches, self.norm = nn.Conv2d(3, 384, 14, 14), nn.LayerNorm(384, 1e-6)
        for layer, name in (self.patches, "embeddings.patch_embeddings.projection"), (self.norm, "layernorm"):
            layer.load_state_dict({key: weights[f"{name}.{key}"] for key in ("weight", "bias")})
        first, grid = weights["embeddings.position_embeddings"].tensor_split([1], 1)
        grid = F.interpolate(grid.mT.unflatten(2, (37, 37)), 8, mode="bicubic").flatten(2).mT
        self.positions = nn.Parameter(torch.cat([first, grid], 1))
        self.token = nn.Parameter(weights["embeddings.cls_token"])
        self.blocks = nn.Sequential(*(TransformerBlock(weights, f"encoder.layer.{k}.") for k in range(12)))

    def forward(self, image):
        x = torch.cat([self.token.expand(len(image), -1, -1), self.patches(image).flatten(2).mT], 1)
        return self.norm(self.blocks(x + self.positions))[:, 0]


def silu(inputs, outputs, kernel=1, stride=1):
    return conv(inputs, outputs, kernel, stride, nn.SiLU)


class TwoPaths(nn.Module):
    """YOLOv5's kind of block: half of the channels go round the bottleneck."""

    def __init__(self, inputs, outputs):
        super().__init__()
        half = outputs // 2
        self.deep = nn.Sequential(silu(inputs, half), Residual(silu(half, half), silu(half, half, 3)))
        self.short, self.merge = silu(inputs, half), silu(outputs, outputs)

    def forward(self, x):
        return self.merge(torch.cat([self.deep(x), self.short(x)], 1))


class SplitPaths(nn.Module):
    """YOLOv8's kind of block: one convolution is split, and every stage is kept."""

    def __init__(self, inputs, outputs):
        super().__init__()
        half = outputs // 2
        self.first, self.merge = silu(inputs, outputs), silu(3 * half, outputs)
        self.deep = Residual(silu(half, half, 3), silu(half, half, 3))

    def forward(self, x):
        left, right = self.first(x).chunk(2, 1)
        return self.merge(torch.cat([left, right, self.deep(right)], 1))


class Pyramid(nn.Module):
    """A backbone, pooling pyramid and two-way neck, giving features at strides 8, 16 and 32."""

    def __init__(self, block):
        super().__init__()
        stages = [nn.Sequential(silu(w, 2 * w, 3, 2), block(2 * w, 2 * w)) for w in (16, 32, 64, 128)]
        self.to8, self.to16, self.to32 = nn.Sequential(silu(3, 16, 3, 2), *stages[:2]), *stages[2:]
        self.narrow, self.widen = silu(256, 128), silu(512, 256)
        self.up16, self.up8 = block(384, 128), block(192, 64)
        self.shrink8, self.shrink16 = silu(64, 64, 3, 2), silu(128, 128, 3, 2)
        self.down16, self.down32 = block(192, 128), block(384, 256)

    def forward(self, image):
        fine = self.to8(image)
        middle = self.to16(fine)
        pools = [self.narrow(self.to32(middle))]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.widen(torch.cat(pools, 1))
        middle = self.up16(torch.cat([F.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.up8(torch.cat([F.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.down16(torch.cat([self.shrink8(fine), middle], 1))
        return fine, middle, self.down32(torch.cat([self.shrink16(middle), coarse], 1))


def cells(x):
    """The column and row of each cell of a feature map, as (height, width, 2)."""
    columns, rows = torch.arange(x.shape[3]).float(), torch.arange(x.shape[2]).float()
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2)


class AnchorDetector(nn.Module):
    """Decodes as YOLOv5 does: one Sigmoid, three anchors, boxes and scores in one output."""

    def __init__(self):
        super().__init__()
        self.pyramid = Pyramid(TwoPaths)
        self.heads = nn.ModuleList(nn.Conv2d(width, 3 * 85, 1) for width in (64, 128, 256))
        self.register_buffer("anchors", torch.tensor([[1.0, 2], [2, 4], [4, 3]]).view(3, 1, 1, 2))

    def forward(self, image):
        found = []
        for x, head, stride in zip(self.pyramid(image), self.heads, (8, 16, 32), strict=True):
            raw = head(x).unflatten(1, (3, 85)).permute(0, 1, 3, 4, 2)
            centre, size, scores = raw.sigmoid().split((2, 2, 81), 4)
            box = (centre * 2 + (cells(x) - 0.5)) * stride, (size * 2) ** 2 * (self.anchors * stride)
            found.append(torch.cat([*box, scores], 4).flatten(1, 3))
        return torch.cat(found, 1)


class DistributionDetector(nn.Module):
    """Decodes as YOLOv8 does: each side of a box is the mean of a Softmax over 16 bins."""

    def __init__(self):
        super().__init__()

        def heads(outputs):
            return nn.ModuleList(
                nn.Sequential(
                    silu(width, outputs, 3), silu(outputs, outputs, 3), nn.Conv2d(outputs, outputs, 1)
                )
                for width in (64, 128, 256)
            )

        self.pyramid, self.boxes, self.classes = Pyramid(SplitPaths), heads(64), heads(80)
        self.register_buffer("bins", torch.arange(16.0).view(1, 16, 1, 1))

    def forward(self, image):
        levels = self.pyramid(image)
        heads = zip(levels, self.boxes, self.classes, strict=True)
        raw = torch.cat([torch.cat([box(x), kind(x)], 1).flatten(2) for x, box, kind in heads], 2)
        sides, scores = raw.split((64, 80), 1)
        sides = F.conv2d(sides.unflatten(1, (4, 16)).transpose(1, 2).softmax(1), self.bins).flatten(1, 2)
        centres = torch.cat([cells(x).flatten(0, 1) + 0.5 for x in levels]).T
        strides = torch.cat([torch.full([x[0, 0].numel()], 8.0 * 2**k) for k, x in enumerate(levels)])
        before, after = sides.chunk(2, 1)
        low, high = centres - before, centres + after
        return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * strides, scores.sigmoid()], 1)
