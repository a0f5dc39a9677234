"""The folder that `compile` writes and every later command reads."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from edgekit.errors import InputError
from edgekit.options import parse
from edgekit.recipe import Method, Preprocess
from edgekit.tensors import Feed, PixelAdapter, TensorSpec, as_pixels

FORMAT = 1
MANIFEST = "manifest.json"
MODEL = "model/model.onnx"
PROTOTXT = "model/model.prototxt"
ARTIFACTS = "artifacts"
PARAMS = "param.yaml"
INFER = "infer.py"
README = "README.md"
FLOAT = "float.onnx"
SIM = "sim.onnx"
CHECK_FRAMES = "check/frames.npz"  # per input: frames stacked on a new first axis, in the model's units
CHECK_RESULTS = "check/float.npz"  # per output: values that span its float results
SOURCES = "sources.json"
SCALES = "check/scales.npz"  # per tensor: its channels in sim.onnx, times these, are those of float.onnx
CALIBRATION = "check/calibration.json"  # per calibration frame: a digest, and its channels' means
LOGS = "logs"
BUG_REPORT = "bug-report.zip"


@dataclass(frozen=True)
class Check:
    """One of edgekit's predictions, held against what TI's tools did."""

    name: str
    status: Literal["confirmed", "failed", "unchecked"]
    message: str
    code: str | None = None  # of the fault, if it failed
    layer: str | None = None  # the first at fault, by the user's name for its tensor


@dataclass(frozen=True)
class CpuNode:
    name: str
    op: str
    reason: str
    declined: tuple[str, ...] = ()  # each rewrite that could not help it, with the reason


@dataclass(frozen=True)
class Split:
    """What comes between a subgraph and those before it."""

    nodes: tuple[str, ...]  # on the Arm
    cause: str
    bytes: int  # copied to the Arm and back for it, per frame


@dataclass(frozen=True)
class Offload:
    subgraphs: int
    mac_share: float  # of the multiply-accumulates, from 0 to 1
    crossing_bytes: int  # to and from the accelerator, per frame
    offloaded_nodes: int
    cpu_nodes: tuple[CpuNode, ...]
    splits: tuple[Split, ...] = ()


_NOTHING = Offload(0, 0.0, 0, 0, ())


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int = FORMAT
    name: str  # the model's, without its suffix
    method: Method
    sdk: str
    sdk_tag: str | None = None  # the patch tag, if --sdk gave one
    compiled: bool
    bits: int = 8  # TIDL's tensor_bits
    inputs: tuple[TensorSpec, ...]  # of the user's model, float.onnx and sim.onnx
    outputs: tuple[TensorSpec, ...]
    preprocess: Preprocess = field(default_factory=Preprocess)
    adapters: dict[str, PixelAdapter] = field(default_factory=dict)  # by input
    batch: int = 1  # of the user's model, which runs frame by frame
    recipe: dict[str, Any] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)  # for TIDL, without paths
    subgraphs: tuple[tuple[str, ...], ...] = ()  # the planned offload, as node names
    offload: Offload = _NOTHING  # TIDL's own if compiled, else the plan
    approximate: dict[str, str] = field(default_factory=dict)  # layer: why sim.onnx may differ there
    tolerances: dict[str, int] = field(default_factory=dict)  # those layers' steps, where any is promised
    inferred_rules: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    has_noise_frames: bool = False  # its check frames are made up, and say nothing of accuracy
    accepted: bool = False  # by the user, in spite of failed checks
    versions: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # path: SHA-256

    @property
    def tools(self) -> str:
        """What --sdk calls the tools that it is for."""
        return self.sdk_tag or self.sdk

    def board_feed(self, frame: Feed) -> Feed:
        """A frame as `model/model.onnx` takes it."""
        return as_pixels(frame, self.adapters)

    def write(self, folder: Path) -> None:
        text = json.dumps(asdict(self), indent=2, ensure_ascii=False)
        (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    def holds(self, name: str) -> bool:
        """Whether a manifest's entry stays inside the folder, links included."""
        inside = Path(os.path.realpath(self.path / name)).is_relative_to(self.path.resolve())
        return inside and not os.path.isabs(name) and ".." not in re.split(r"[/\\]", name)

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        remedy = "Name a folder that `edgekit compile` wrote, or compile again."
        try:
            table = json.loads((path / MANIFEST).read_text(encoding="utf-8-sig"))
        except OSError as error:
            cause = f"it has no readable {MANIFEST}" if path.is_dir() else "there is no such folder"
            raise InputError(f"{path} is not a bundle: {cause}.", remedy) from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path / MANIFEST} is damaged: {error}.", remedy) from error
        if not isinstance(table, dict) or not isinstance(table.get("format"), int):
            raise InputError(f"{path / MANIFEST} was not written by edgekit.", remedy)
        if table["format"] > FORMAT:
            raise InputError(
                f"{path} has format {table['format']}, from a newer edgekit.", "Upgrade edgekit."
            )
        return cls(path, parse(Manifest, table, str(path / MANIFEST)))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
