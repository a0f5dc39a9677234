"""Commands to try next, which work as printed in the folder where eval ran."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from edgekit.boards import deployed_name
from edgekit.bundle import CHECK_FRAMES, FLOAT, PROTOTXT, Bundle
from edgekit.commands import Compile
from edgekit.data.frames import open_frames
from edgekit.errors import InputError
from edgekit.evaluate.fingerprints import is_calibration, recorded_calibration
from edgekit.evaluate.layer_access import SharedLayer, nodes_behind
from edgekit.graph.nodes import is_listable
from edgekit.graph.session import Session
from edgekit.metrics import Difference
from edgekit.options import PathLike
from edgekit.recipe import CompileSettings, Preprocess, Recipe
from edgekit.shell import path_word, quoted

NO_CALIBRATION = "CALIBRATION_FRAMES"
_HALF = 0.5
_IN_FLOAT_MODEL = ("shape", "cut", "argmax")
_SAME_MODEL_DB = 80.0  # cleaning a graph changes only the last bits


Changes = dict[str, Any]


@dataclass(frozen=True)
class Retry:
    """A compile with a bundle's own settings, but for some changes."""

    model: Path | None  # else that of edgekit.toml
    keywords: Changes  # those that differ from edgekit.toml


@dataclass(frozen=True)
class Commands:
    bundle: Bundle
    recipe: Recipe
    config: PathLike | None
    data: Path
    tools: CompileSettings  # for where TI's tools are
    board: str | None = None
    name: str | None = None

    def compile(self, **changes: Any) -> str:
        """Into a folder beside the bundle."""
        path, retry = self.bundle.path, self.retry(**changes)
        beside = path if path.name not in ("", "..") else path.resolve()
        words = ["compile", *map(path_word, filter(None, [retry.model]))]
        words += ["--calib", path_word(self.calibration) if self.calibration else NO_CALIBRATION]
        words += ["-o", path_word(beside) + "-retry"]
        for key, value in retry.keywords.items():
            words += Compile.options()[key].words(value)
        return self._line(words)

    def retry(self, **changes: Any) -> Retry:
        manifest, recipe, path = self.bundle.manifest, self.recipe, self.bundle.path
        defaults = asdict(Preprocess()) | asdict(CompileSettings())
        in_file = asdict(recipe.preprocess) | asdict(recipe.compile)
        used = {key: value for key, value in manifest.recipe.items() if key in defaults}
        used |= asdict(manifest.preprocess) | {"sdk": manifest.tools}
        used |= {"toolchain": self.tools.toolchain, "toolchain_python": self.tools.toolchain_python}
        used["prototxt"] = used.get("prototxt") and path_word(path / PROTOTXT)
        used.pop("max_drop", None)  # it needs a task, which the bundle does not keep
        model = None
        if not (recipe.model and recipe.model.name == manifest.recipe.get("model")):
            model = self._model or path / FLOAT
            if not self._model:
                used = {key: value for key, value in used.items() if key not in _IN_FLOAT_MODEL}
        for key, value in changes.items():
            used[key] = [*used.get(key, ()), *value] if isinstance(value, list) else value
        differing = {
            key: value
            for key, value in used.items()
            if value is not None and (tuple(value) if isinstance(value, list) else value) != in_file[key]
        }
        return Retry(model, differing)

    def more_precise(self, layer: SharedLayer | None) -> Iterator[Changes]:
        """The cheapest first: 16 bits for a layer, or float if it has those; then more, and then all."""
        used, in_file = self.bundle.manifest.recipe, self.recipe.compile
        budget, is_widest = used.get("max_16bit"), self.bundle.manifest.bits == 16
        if layer and (is_widest or layer.bits > 8):
            yield from filter(None, [self.on_arm(layer.name)])
        elif budget is not None and budget < 1:  # naming a layer could exceed it
            yield {"max_16bit": round(min(2 * budget + 0.1, 1), 2)}
        elif layer and layer.entry == layer.simulated and is_listable(layer.name):
            yield {"layer_16bit": [layer.name]}
        if not is_widest and used.get("method") == "static" and (budget or 0) < _HALF:
            yield {"max_16bit": _HALF}
        if not (is_widest or in_file.layer_16bit or in_file.max_16bit is not None):  # --bits refuses them
            yield {"bits": 16, "max_16bit": None, "layer_16bit": None}

    def on_arm(self, tensor: str, op: str | None = None) -> Changes | None:
        """Keeps the layer behind a tensor in float, if it is offloaded and, given `op`, of that kind."""
        nodes, manifest = nodes_behind(self.bundle, tensor), self.bundle.manifest
        on_arm = {node.name for node in manifest.offload.cpu_nodes}
        if not nodes or nodes[0].name in on_arm or op not in (None, nodes[0].op_type):
            return None
        return {"keep_on_arm": [node.name for node in nodes], "min_offload": 0.0}

    def deploy(self, *, cpu: bool) -> str:
        name = self.name or deployed_name(self.bundle)
        words = ["deploy", path_word(self.bundle.path), f"--board={self.board}"]
        return self._line(words + [f"--name={name}"] * (name != self.bundle.manifest.name) + ["--cpu"] * cpu)

    @cached_property
    def calibration(self) -> Path | None:
        """Known by its digests, wherever it lies now."""
        places = (self.recipe.calib, *self._near("calib"))
        found = (path for path in places if path and is_calibration(path, self.bundle))
        return next(found, None) or recorded_calibration(self.bundle)

    @cached_property
    def _model(self) -> Path | None:
        """The user's own file, which gives the new bundle the name of this one."""
        return next((path for path in self._near("model") if is_float_model(path, self.bundle)), None)

    def _near(self, key: str) -> list[Path]:
        name = self.bundle.manifest.recipe.get(key)
        return [folder / name for folder in (self.data.parent, Path(), self.bundle.path.parent) if name]

    def _line(self, words: list[str]) -> str:
        words = ["edgekit", *words, *(["--config", path_word(Path(self.config))] if self.config else [])]
        return " ".join(map(quoted, words))


def is_float_model(path: Path, bundle: Bundle) -> bool:
    """Whether an ONNX file gives the float result of the bundle's first check frame."""
    manifest = bundle.manifest
    frame = open_frames(bundle.path / CHECK_FRAMES, manifest.inputs, manifest.preprocess)[0]
    try:
        found, wanted = Session(path).run(frame), Session(bundle.path / FLOAT).run(frame)
        return all(Difference.between(wanted[name], found[name]).sqnr_db > _SAME_MODEL_DB for name in wanted)
    except (InputError, KeyError, ValueError):  # no model, or one with other tensors
        return False
