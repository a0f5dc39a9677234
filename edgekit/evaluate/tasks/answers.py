"""What a model says of one frame."""

from dataclasses import dataclass

from edgekit.bundle import Array


@dataclass(frozen=True)
class Classes:
    """The five likeliest, best first."""

    classes: Array
    scores: Array  # as the model gives them


@dataclass(frozen=True)
class Masks:
    masks: dict[str, Array]  # by output: a class for each pixel of the model's input, [H, W]


@dataclass(frozen=True)
class Boxes:
    """Best first."""

    xyxy: Array  # [N, 4], in pixels of the model's input
    scores: Array
    classes: Array

    def picked(self, rows: Array) -> "Boxes":
        return Boxes(self.xyxy[rows], self.scores[rows], self.classes[rows])


Answer = Classes | Masks | Boxes
