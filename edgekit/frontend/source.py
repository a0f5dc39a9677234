"""Where the user's model comes from: an ONNX file, or PyTorch."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import onnx_ir as ir

from edgekit.commands import OnModel
from edgekit.errors import InputError
from edgekit.frontend.onnx_file import load_model
from edgekit.frontend.pytorch import from_pytorch, is_factory, is_pytorch
from edgekit.options import PathLike, override
from edgekit.recipe import required

if TYPE_CHECKING:
    import torch


Model: TypeAlias = "PathLike | torch.nn.Module"


@dataclass(frozen=True)
class ModelSource:
    model: object  # a Path, or an object of PyTorch's
    weights: Path | None = None
    example_inputs: object = None

    @classmethod
    def of(cls, given: OnModel) -> "ModelSource":
        """The arguments, filled in from edgekit.toml. Its weights belong to a factory only."""
        model, recipe = given.model, given.recipe
        if model is None or isinstance(model, str | os.PathLike):
            model = required(override(recipe, model=model).model, "model", "MODEL", "model")
        stored = recipe.weights if isinstance(model, Path) and is_factory(model) else None
        return cls(model, given.weights or stored, given.example_inputs)

    @property
    def name(self) -> str:
        return self.model.name if isinstance(self.model, Path) else type(self.model).__name__

    @property
    def stem(self) -> str:
        return self.name.rpartition(":")[2] if self._is_factory else Path(self.name).stem

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.model, self.weights) if isinstance(path, Path)]

    @property
    def _is_factory(self) -> bool:
        return isinstance(self.model, Path) and is_factory(self.model)

    def load(
        self,
        shape: Mapping[str, tuple[int, ...]],
        *,
        read_onnx: Callable[[Path], ir.Model] = load_model,
        opset: int | None = None,
    ) -> tuple[ir.Model, list[str]]:
        """The model, and notes on how it was read."""
        if isinstance(self.model, Path) and not is_pytorch(self.model):
            if self.weights is not None or self.example_inputs is not None:
                raise InputError(
                    f"{self.model} is read as ONNX, which takes no weights or example inputs.",
                    "Leave them out, or name a PyTorch model as package.module:factory.",
                )
            return read_onnx(self.model), []
        model = from_pytorch(
            self.model, weights=self.weights, shape=shape, example_inputs=self.example_inputs, opset=opset
        )
        notes = [
            f"Exported from PyTorch at opset {model.opset_imports['']}, and checked against its results."
        ]
        if self._is_factory and self.weights is None:
            notes.append(f"No --weights were given, so the weights are those that {self.name} made.")
        return model, notes
