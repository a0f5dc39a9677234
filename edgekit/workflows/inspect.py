"""What of a model would run on the accelerator, without frames or TI's tools."""

from dataclasses import dataclass, replace
from typing import Unpack

from edgekit.bundle import Offload
from edgekit.commands import Inspect
from edgekit.compiler.preparation import prepare, read_model
from edgekit.frontend.source import Model, ModelSource
from edgekit.graph.session import random_frame
from edgekit.keywords import InspectKeywords
from edgekit.rewrite import Rewrite
from edgekit.rewrite.boundaries import align_branches
from edgekit.targets import find_sdk


@dataclass(frozen=True, kw_only=True)
class InspectResult:
    ok: bool  # false below the minimum share
    sdk: str
    before: Offload  # what TIDL makes of the model by itself
    after: Offload  # what `compile` hands it
    min_offload: float
    rewrites: tuple[Rewrite, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def inspect(model: "Model | None" = None, **keywords: Unpack[InspectKeywords]) -> InspectResult:
    """Plan the offload as `compile` does, before and after the rewrites."""
    given = Inspect.of(model=model, **keywords)
    settings = given.recipe.compile
    target = find_sdk(settings.sdk)
    source = read_model(ModelSource.of(given), settings)
    prepared = prepare(source, settings, [random_frame(source.inputs)], {})
    align_branches(prepared.model, target, prepared.denied)
    plan = prepared.plan(target)
    warnings = list(prepared.warnings_on(plan))
    if not plan.subgraphs:
        warnings.append("No part of the model can run on the accelerator, so `compile` will refuse it.")
    return InspectResult(
        ok=plan.share >= settings.min_offload,
        sdk=target.name,
        before=replace(prepared, declined={}).offload(prepared.untouched),
        after=prepared.offload(plan),
        min_offload=settings.min_offload,
        rewrites=tuple(prepared.rewrites),
        notes=prepared.notes_on(source, plan),
        warnings=tuple(warnings),
    )
