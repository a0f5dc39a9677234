"""What of a model would run on the accelerator, without frames or TI's tools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgekit.bundle import Offload
from edgekit.compiler.preparation import head_notes, head_warnings, prepare, read_model
from edgekit.compiler.result import offload_of
from edgekit.frontend.source import Model, ModelSource
from edgekit.graph.session import random_frame
from edgekit.recipe import PathLike, load_recipe, override
from edgekit.rewrite import Rewrite, rewrite_warnings
from edgekit.rewrite.boundaries import align_branches
from edgekit.targets import find_sdk
from edgekit.tidl.offload.plan import capacity_warnings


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
    source = read_model(ModelSource.of(recipe, model, weights, example_inputs), settings)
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
