"""Draws road scenes, each with a mask of its classes."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

WIDTH, HEIGHT = 128, 96
CLASSES = BACKGROUND, ROAD, VEHICLE = range(3)
Colour = tuple[int, ...]


class _Canvas:
    """Paints a picture and its mask together."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.picture = Image.new("RGB", (WIDTH, HEIGHT), self.near((140, 180, 225)))
        self.mask = Image.new("L", (WIDTH, HEIGHT), BACKGROUND)

    def near(self, colour: Colour, spread: float = 12) -> Colour:
        return tuple(int(value) for value in self.rng.normal(colour, spread).clip(0, 255))

    def paint(self, shape: str, points: list[float], colour: Colour, label: int) -> None:
        getattr(ImageDraw.Draw(self.picture), shape)(points, fill=colour)
        getattr(ImageDraw.Draw(self.mask), shape)(points, fill=label)

    def vehicle(self, x: float, y: float, size: float) -> None:
        body, dark = self.near((150, 110, 130), 80), self.near((25, 25, 35), 5)
        self.paint("rectangle", [x - size, y - size, x + size, y - size * 0.2], body, VEHICLE)
        self.paint("rectangle", [x - size * 0.7, y - size * 1.6, x + size * 0.7, y - size], body, VEHICLE)
        self.paint("rectangle", [x - size * 0.5, y - size * 1.4, x + size * 0.5, y - size], dark, VEHICLE)
        for left in (x - size * 0.9, x + size * 0.5):
            self.paint("rectangle", [left, y - size * 0.2, left + size * 0.4, y], dark, VEHICLE)


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    canvas = _Canvas(rng)
    horizon, far, near, half = rng.uniform((28, 40, 40, 35), (50, 88, 88, 70))
    canvas.paint("rectangle", [0, horizon, WIDTH, HEIGHT], canvas.near((90, 130, 70), 16), BACKGROUND)
    for x, width, height in rng.uniform((-10, 6, 6), (WIDTH, 20, 26), (6, 3)):
        shape, colour = ("ellipse", (45, 95, 50)) if rng.random() < 0.5 else ("rectangle", (135, 125, 120))
        canvas.paint(shape, [x, horizon - height, x + width, horizon], canvas.near(colour), BACKGROUND)
    road = [far - 3, horizon, far + 3, horizon, near + half, HEIGHT, near - half, HEIGHT]
    canvas.paint("polygon", road, canvas.near((int(rng.uniform(70, 125)),) * 3, 4), ROAD)

    def on_road(depth: float, side: float = 0) -> list[float]:
        return [far + (near + side * half - far) * depth, horizon + (HEIGHT - horizon) * depth]

    for depth in np.linspace(0.1, 0.9, 5).tolist():
        canvas.paint("line", on_road(depth) + on_road(depth + 0.1), canvas.near((230, 230, 220)), ROAD)
    for depth in sorted(rng.uniform(0.25, 0.95, rng.integers(1, 4))):
        x, y = on_road(depth, rng.uniform(-0.7, 0.7))
        canvas.vehicle(x, y, 3 + 13 * depth)

    pixels = np.asarray(canvas.picture.filter(ImageFilter.GaussianBlur(0.5))) * rng.uniform(0.6, 1.2)
    pixels += rng.normal(0, 4, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), canvas.mask
