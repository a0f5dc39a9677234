"""What of a model would run on the accelerator, without frames or TI's tools."""

from collections.abc import Mapping, Sequence

from edgekit.graph.compare import random_frame
from edgekit.recipe import PathLike, load_recipe, override
from edgekit.report.results.inspect import InspectResult
from edgekit.report.results.offload import offload_of
from edgekit.rewrite.boundaries import align_branches
from edgekit.rewrite.driver import rewrite_warnings
from edgekit.targets import find_sdk
from edgekit.tidl.capacity import capacity_warnings
from edgekit.workflows.heads import head_notes, head_warnings
from edgekit.workflows.origin import Model, Origin
from edgekit.workflows.preparation import open_source, prepare

__all__ = ["InspectResult", "inspect"]


def inspect(
    model: "Model | None" = None,
    *,
    sdk: str | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    weights: PathLike | None = None,
    example_inputs: object = None,
    skip_rewrite: Sequence[str] | None = None,
    approximate: Sequence[str] | None = None,
    keep_on_arm: Sequence[str] | None = None,
    cut: Sequence[str] | None = None,
    argmax: bool | None = None,
    meta_arch_type: int | None = None,
    prototxt: PathLike | None = None,
    min_offload: float | None = None,
    config: PathLike | None = None,
) -> InspectResult:
    """Plan the offload as `compile` does, before and after the rewrites."""
    recipe = load_recipe(config)
    settings = override(
        recipe.compile,
        sdk=sdk,
        shape=shape,
        skip_rewrite=skip_rewrite,
        approximate=approximate,
        keep_on_arm=keep_on_arm,
        cut=cut,
        argmax=argmax,
        meta_arch_type=meta_arch_type,
        prototxt=prototxt,
        min_offload=min_offload,
    )
    target = find_sdk(settings.sdk)
    source = open_source(Origin.of(recipe, model, weights, example_inputs), settings)
    prepared = prepare(source, settings, [random_frame(source.inputs)], {})
    align_branches(prepared.model, target, prepared.denied)
    plan = prepared.plan(target)
    warnings = [*rewrite_warnings(prepared.rewrites), *head_warnings(prepared.model, source.meta, plan)]
    warnings += capacity_warnings(plan, target)
    if not plan.subgraphs:
        warnings.append("No part of the model can run on the accelerator, so `compile` will refuse it.")
    return InspectResult(
        ok=plan.share >= settings.min_offload,
        sdk=target.name,
        before=offload_of(prepared.untouched),
        after=offload_of(plan),
        min_offload=settings.min_offload,
        rewrites=tuple(prepared.rewrites),
        notes=(*source.notes, *prepared.notes, *head_notes(source.model, prepared.model, source.meta, plan)),
        warnings=tuple(warnings),
    )
