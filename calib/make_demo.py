"""Write the model and frames in demo/: `python calib/make_demo.py`. Needs PyTorch."""

import io
import tomllib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scenes import CLASSES, HEIGHT, WIDTH, draw_scene
from torch import nn

DEMO = Path(__file__).parent / "demo"
STEPS, BATCH = 400, 8
Scene = tuple[bytes, Image.Image]  # a JPEG and its mask


def block(before: int, after: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU())


class RoadNet(nn.Module):  # type: ignore[misc]
    """A small U-Net with one residual block."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = block(3, 12, stride=2)
        self.down = nn.Sequential(nn.MaxPool2d(2), block(12, 24))
        self.context = nn.Sequential(block(24, 24, dilation=2), block(24, 24)[:2])
        self.up = nn.Sequential(nn.ReLU(), block(24, 12), nn.Upsample(scale_factor=2))
        self.head = nn.Sequential(block(24, 12), nn.Conv2d(12, len(CLASSES), 1), nn.Upsample(scale_factor=2))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.stem(image)
        coarse = self.down(fine)
        return self.head(torch.cat([fine, self.up(coarse + self.context(coarse))], 1))


def draw(count: int, seed: int) -> list[Scene]:
    rng, scenes = np.random.default_rng(seed), []
    for _ in range(count):
        picture, mask = draw_scene(rng)
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=90)
        scenes.append((jpeg.getvalue(), mask))
    return scenes


def tensors(scenes: list[Scene]) -> tuple[torch.Tensor, torch.Tensor]:
    preprocess = tomllib.loads((DEMO / "edgekit.toml").read_text(encoding="utf-8"))["preprocess"]
    pixels = np.stack([np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg, _ in scenes])
    images = torch.from_numpy((pixels - preprocess["mean"]) / preprocess["std"]).float().permute(0, 3, 1, 2)
    return images, torch.from_numpy(np.stack([np.asarray(mask) for _, mask in scenes])).long()


def train(images: torch.Tensor, masks: torch.Tensor) -> RoadNet:
    network = RoadNet()
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=STEPS)
    for batch in torch.randint(len(images), (STEPS, BATCH)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[batch]), masks[batch]).backward()
        optimizer.step()
        schedule.step()
    network.eval()
    return network


def save(folder: str, scenes: list[Scene]) -> None:
    (DEMO / folder).mkdir(exist_ok=True)
    for index, (jpeg, _) in enumerate(scenes):
        (DEMO / folder / f"{index:02}.jpg").write_bytes(jpeg)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    training, test = draw(640, seed=0), draw(32, seed=1)
    network = train(*tensors(training))
    save("calib", training[:32])
    save("test", test)
    (DEMO / "labels").mkdir(exist_ok=True)
    for index, (_, mask) in enumerate(test):
        mask.save(DEMO / "labels" / f"{index:02}.png")
    torch.onnx.export(
        network,
        (torch.zeros(1, 3, HEIGHT, WIDTH),),
        DEMO / "roadnet.onnx",
        input_names=["image"],
        output_names=["scores"],
        opset_version=17,
        do_constant_folding=False,  # keeps BatchNorm, as many users' models do
        dynamo=False,
    )
    images, masks = tensors(test)
    found = network(images).argmax(1)
    for label in CLASSES:
        ours, truth = found == label, masks == label
        print(f"class {label}: IoU {(ours & truth).sum() / (ours | truth).sum():.3f} on the test scenes")


if __name__ == "__main__":
    main()
