"""A profile arranged side by side, for the terminal and the page alike."""

from collections.abc import Sequence

from edgekit.profiling.gemm import GemmTime
from edgekit.profiling.models import ModelProfile
from edgekit.profiling.operators import OperatorTime
from edgekit.report.results.profile import ProfileResult


def short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def method(result: ProfileResult) -> str:
    threads = f", on {result.threads} thread(s)" if result.threads else ""
    return (
        f"onnxruntime {result.onnxruntime}{threads}: {result.runs} run(s) after {result.warmup} of warm-up, "
        "with the profiler off."
    )


def labels(models: Sequence[ModelProfile]) -> list[str]:
    several = len({model.provider for model in models}) > 1
    return [f"{model.name} on {short(model.provider)}" if several else model.name for model in models]


def inputs(model: ModelProfile) -> str:
    sizes = ", ".join(f"{name} {list(shape)}" for name, shape in model.shapes.items())
    return f"{sizes or 'no input'}, {f'from {model.data.name}' if model.data else 'random'}"


def by_operator(models: Sequence[ModelProfile]) -> dict[str, list[OperatorTime | None]]:
    """Each type's time in each model. The types with the largest share of any model come first."""
    tables = [{total.op: total for total in model.operators} for model in models]
    totals = sorted((total for model in models for total in model.operators), key=lambda total: -total.share)
    return {total.op: [table.get(total.op) for table in tables] for total in totals}


def unsupported(gemm: Sequence[GemmTime]) -> dict[tuple[str, str, str], list[str]]:
    """Sizes, by provider, type and reason."""
    sizes: dict[tuple[str, str, str], list[str]] = {}
    for one in gemm:
        if one.status == "unsupported":
            sizes.setdefault((short(one.provider), one.type, one.reason), []).append(one.size)
    return sizes


def caveats(gemm: Sequence[GemmTime]) -> dict[str, str]:
    return {one.status: one.reason for one in gemm if one.latency and one.reason}


def warnings(models: Sequence[ModelProfile]) -> list[str]:
    return list(dict.fromkeys(warning for model in models for warning in model.warnings))
