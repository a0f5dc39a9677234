"""What `compile` returns. The fields are the keys of `--json`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgekit.bundle import Check, Offload
from edgekit.evaluate.results import OutputResult
from edgekit.evaluate.tasks import TaskScore
from edgekit.quantize import Quantized
from edgekit.rewrite import Rewrite
from edgekit.tidl.artifacts import Fault


@dataclass(frozen=True, kw_only=True)
class ExpectedError:
    """The simulator against float."""

    frames: int
    held_back: bool  # false if calibration saw these frames
    mad: float
    outputs: tuple[OutputResult, ...]
    task: TaskScore | None = None  # for --max-drop


@dataclass(frozen=True)
class LayerLoss:
    tensor: str
    share: float  # of the noise predicted at the outputs, from 0 to 1
    cause: Literal["weights", "output"]
    remedy: str


@dataclass(frozen=True, kw_only=True)
class Quantization:
    """Where accuracy is lost, and what keeping the rest has cost."""

    worst_layers: tuple[LayerLoss, ...]
    added_layers: int
    wide_layers: int
    wide_share: float  # of the accelerator's multiply-accumulates

    @classmethod
    def of(cls, done: Quantized, most: int = 5) -> "Quantization":
        total = sum(loss.total for loss in done.losses)
        worst = sorted((loss for loss in done.losses if loss.total), key=lambda loss: -loss.total)[:most]
        return cls(
            worst_layers=tuple(
                LayerLoss(
                    loss.layer,
                    loss.total / total,
                    "weights" if loss.weights > loss.output else "output",
                    loss.remedy,
                )
                for loss in worst
            ),
            added_layers=max(done.added_layers, 0),
            wide_layers=done.wide_layers,
            wide_share=done.wide_share,
        )


@dataclass(frozen=True, kw_only=True)
class CompileResult:
    ok: bool  # false if a check failed; `bundle` then lies beside the folder that was asked for
    bundle: Path
    compiled: bool
    method: str
    sdk: str
    frames: int
    offload: Offload  # TIDL's own if compiled, else the plan
    rewrites: tuple[Rewrite, ...]
    quantization: Quantization
    expected: ExpectedError
    checks: tuple[Check, ...]
    faults: tuple[Fault, ...]
    bug_report: Path | None = None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
