"""What of a model would run on the accelerator, without frames or TI's tools."""

from collections.abc import Mapping, Sequence

from edgekit.graph.compare import random_frame
from edgekit.recipe import PathLike, load_recipe, override, required
from edgekit.report.results.inspect import InspectResult
from edgekit.report.results.offload import Offload
from edgekit.rewrite.boundaries import align_branches
from edgekit.rewrite.driver import rewrite_warnings
from edgekit.targets import find_sdk
from edgekit.tidl.plan import plan_offload
from edgekit.workflows.preparation import open_source, prepare

__all__ = ["InspectResult", "inspect"]


def inspect(
    model: PathLike | None = None,
    *,
    sdk: str | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    skip_rewrite: Sequence[str] | None = None,
    approximate: Sequence[str] | None = None,
    keep_on_arm: Sequence[str] | None = None,
    min_offload: float | None = None,
    config: PathLike | None = None,
) -> InspectResult:
    """Plan the offload as `compile` does, before and after the rewrites."""
    recipe = override(load_recipe(config), model=model)
    settings = override(
        recipe.compile,
        sdk=sdk,
        shape=shape,
        skip_rewrite=skip_rewrite,
        approximate=approximate,
        keep_on_arm=keep_on_arm,
        min_offload=min_offload,
    )
    target = find_sdk(settings.sdk)
    source = open_source(required(recipe.model, "model", "MODEL", "model"), settings)
    prepared = prepare(source, settings, [random_frame(source.inputs)], {})
    align_branches(prepared.model, target, prepared.denied)
    plan = plan_offload(prepared.model, target, prepared.denied)
    return InspectResult(
        ok=plan.share >= settings.min_offload,
        sdk=target.name,
        before=Offload.of(prepared.untouched),
        after=Offload.of(plan),
        min_offload=settings.min_offload,
        rewrites=tuple(prepared.rewrites),
        notes=tuple(source.notes),
        warnings=tuple(rewrite_warnings(prepared.rewrites)),
    )
