"""How much of the model needs 16 bits. Each share is tried, and measured on frames that were held back."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from edgekit import bundle
from edgekit.compiler import stages
from edgekit.compiler.preparation import Prepared, UserModel
from edgekit.progress import stage
from edgekit.tidl.layers import STEEP, Kind

_GOOD_DB, _USABLE_DB, _RUINED_DB = 25.0, 20.0, 6.0
_WORTH_DB = 1.0
_USUAL_SHARE = 0.25
_WRITTEN = (bundle.MODEL, bundle.SIM, bundle.SCALES)


@dataclass(frozen=True)
class Attempt:
    prepared: Prepared
    handed: stages.Handed
    predicted: stages.Predicted

    @property
    def sqnr_db(self) -> float:
        return self.predicted.sqnr_db

    @property
    def share(self) -> float:
        return self.handed.quantized.wide_share

    @property
    def is_delicate(self) -> bool:
        """In these layers one value can decide a whole tensor's range, and no scale per channel helps."""
        layers = self.predicted.imported.network.layers
        return any(layer.kind in (Kind.NORM, Kind.PRODUCT) or layer.op in STEEP for layer in layers)


def choose_widths(
    job: stages.Job, source: UserModel, prepared: Prepared, calibration: stages.Calibration
) -> tuple[Attempt, tuple[str, ...]]:
    """The attempt whose files are in the job's folder, and a note on what 16 bits bought."""

    def attempt(budget: float | None) -> Attempt:
        own = replace(prepared, model=prepared.model.clone(), denied=dict(prepared.denied))
        with stage(f"Quantizing, with up to {budget:.0%} in 16 bits" if budget else "Quantizing"):
            handed = stages.quantize_graph(job, source, own, calibration, replace(job.wide, budget=budget))
        with stage("Predicting the chip"):
            return Attempt(own, handed, stages.predict(job, source.meta, handed, calibration))

    first = best = attempt(job.wide.budget)
    if not job.may_widen:
        return best, ()
    for budget in _budgets(first):
        if best.sqnr_db >= (_GOOD_DB if budget <= _USUAL_SHARE else _USABLE_DB):
            break
        with tempfile.TemporaryDirectory(dir=job.folder) as aside:
            _move(job.folder, Path(aside))
            if (wider := attempt(budget)).sqnr_db >= best.sqnr_db + _WORTH_DB:
                best = wider
            else:
                _move(Path(aside), job.folder)
    if best is first:
        return best, ()
    return best, (
        f"{best.share:.1%} of the work runs in 16 bits, which is slower. That takes the worst output from "
        f"{first.sqnr_db:.1f} to {best.sqnr_db:.1f} dB in simulation. --max-16bit 0 forbids it.",
    )


def _budgets(first: Attempt) -> Iterator[float]:
    if not (first.is_delicate and first.sqnr_db < _RUINED_DB):
        yield _USUAL_SHARE
    if first.is_delicate:
        yield 1.0


def _move(source: Path, target: Path) -> None:
    for name in _WRITTEN:
        (target / name).parent.mkdir(exist_ok=True)
        shutil.move(source / name, target / name)
