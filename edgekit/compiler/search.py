"""How much of the model needs 16 bits. Each share is tried, and measured on frames that were held back."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from edgekit import bundle
from edgekit.compiler import stages
from edgekit.compiler.forecast import Predicted, predict
from edgekit.compiler.preparation import Prepared, UserModel
from edgekit.compiler.targets import MARGIN_DB
from edgekit.progress import stage
from edgekit.quantize.precision import WideRequest
from edgekit.tidl.layers import STEEP, Kind

_GOOD_DB, _USABLE_DB, _RUINED_DB = 26.0, 20.0, 6.0
_WORTH_DB = 1.0
_MOST_CORRECTION = 4
_USUAL_SHARE = 0.25
_WRITTEN = (bundle.MODEL, bundle.SIM, bundle.SCALES)


@dataclass(frozen=True)
class Attempt:
    prepared: Prepared
    handed: stages.Handed
    predicted: Predicted

    @property
    def sqnr_db(self) -> float:
        return self.predicted.sqnr_db

    @property
    def spare_db(self) -> float:
        return self.predicted.standing.spare_db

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

    def attempt(wide: WideRequest) -> Attempt:
        own = replace(prepared, model=prepared.model.clone(), denied=dict(prepared.denied))
        with stage("Quantizing, with 16 bits" if wide.budget or wide.whole_model else "Quantizing"):
            handed = stages.quantize_graph(job, source, own, calibration, wide)
        with stage("Predicting the chip"):
            return Attempt(own, handed, predict(job, source.meta, handed, calibration))

    searches = job.has_target and job.recipe.compile.method == "static" and not job.wide.whole_model
    tried = [best := attempt(replace(job.wide, budget=None) if searches else job.wide)]
    if searches:
        requests = _towards_target(job.wide, tried)
    else:
        requests = _by_default(job.wide, tried) if job.may_widen else iter(())
    for wide in requests:
        with tempfile.TemporaryDirectory(dir=job.folder) as aside:
            _move(job.folder, Path(aside))
            tried.append(attempt(wide))
            if (_is_nearer if searches else _is_worth_it)(tried[-1], best):
                best = tried[-1]
            else:
                _move(Path(aside), job.folder)
    if best is tried[0]:
        return best, ()
    return best, (
        f"{best.share:.1%} of the work runs in 16 bits, which is slower. That takes the worst output from "
        f"{tried[0].sqnr_db:.1f} to {best.sqnr_db:.1f} dB in simulation. --max-16bit 0 forbids it.",
    )


def _is_worth_it(new: Attempt, old: Attempt) -> bool:
    return new.sqnr_db >= old.sqnr_db + _WORTH_DB


def _is_nearer(new: Attempt, old: Attempt) -> bool:
    if min(new.spare_db, old.spare_db) >= 0:
        return new.share < old.share
    return (new.spare_db, new.sqnr_db) > (old.spare_db, old.sqnr_db)


def _by_default(wide: WideRequest, tried: list[Attempt]) -> Iterator[WideRequest]:
    """`tried` grows by an attempt for each request."""
    first = tried[0]
    is_hopeless = first.is_delicate and first.sqnr_db < _RUINED_DB
    if first.sqnr_db < _GOOD_DB and first.share < _USUAL_SHARE and not is_hopeless:
        yield replace(wide, budget=_USUAL_SHARE)
    if first.is_delicate and max(each.sqnr_db for each in tried) < _USABLE_DB:
        yield replace(wide, budget=1.0)


def _towards_target(wide: WideRequest, tried: list[Attempt]) -> Iterator[WideRequest]:
    """The model of the noise says what to widen for a gain, and each measurement corrects that gain."""
    start, budget = tried[0].spare_db, 1.0 if wide.budget is None else wide.budget
    if start >= 0 or not budget:
        return
    wanted = MARGIN_DB - start
    yield replace(wide, budget=budget, gain_db=wanted)
    if not 0 <= tried[-1].spare_db <= 2 * MARGIN_DB:
        achieved = max(tried[-1].spare_db - start, wanted / _MOST_CORRECTION)
        corrected = wanted * wanted / achieved + MARGIN_DB * (achieved < wanted)
        yield replace(wide, budget=budget, gain_db=corrected)
    if max(each.spare_db for each in tried) < 0:  # only a model that is wide throughout has wide inputs
        yield WideRequest(whole_model=True) if budget == 1 else replace(wide, budget=budget)


def _move(source: Path, target: Path) -> None:
    for name in _WRITTEN:
        (target / name).parent.mkdir(exist_ok=True)
        shutil.move(source / name, target / name)
