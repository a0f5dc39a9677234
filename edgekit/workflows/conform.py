"""The conformance suite: do these TI tools do what edgekit predicts?"""

import itertools
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from edgekit.commands import Conform
from edgekit.compiler.preparation import NothingOffloaded
from edgekit.conformance import Failure, trial
from edgekit.conformance.cases import Case, generate, shrink
from edgekit.errors import EnvironmentFault
from edgekit.keywords import ConformKeywords
from edgekit.options import PathLike
from edgekit.progress import progress, quietly
from edgekit.targets import find_sdk
from edgekit.toolchain import Toolchain, find_toolchain


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    seed: int
    code: str
    message: str
    operators: tuple[str, ...]  # of the reduced graph
    folder: Path  # a project in which `edgekit compile` shows it


@dataclass(frozen=True, kw_only=True)
class ConformResult:
    ok: bool
    sdk: str
    first_seed: int
    last_seed: int
    agreed: int
    skipped: int  # graphs of which nothing is for the accelerator
    disagreements: tuple[Disagreement, ...]


def conform(
    count: int | None = None,
    seed: int | None = None,
    output: PathLike | None = None,
    **keywords: Unpack[ConformKeywords],
) -> ConformResult:
    """Compile `count` generated graphs, from `seed` on. Those that disagree go to `output`, reduced."""
    given = Conform.of(count=count, seed=seed, output=output, **keywords)
    count, seed, settings = given.count, given.seed, given.recipe.compile
    target = find_sdk(settings.sdk)
    found = find_toolchain(
        settings.toolchain, settings.toolchain_python, target, accept_host_key=given.accept_host_key
    )
    if found is None:
        raise EnvironmentFault("TI's tools were not found.", "Give --toolchain; `edgekit doctor` says how.")
    disagreements, agreed, seeds = list[Disagreement](), 0, itertools.count(seed)
    with found as tools, progress("Trying graphs", count) as advance, quietly():
        suite = _Suite(tools, target.name, given.output.absolute())
        while agreed + len(disagreements) < count:
            case = generate(next(seeds))
            with suppress(NothingOffloaded):
                if failure := suite.run(case):
                    disagreements.append(suite.reduced(case, failure))
                agreed += failure is None
                advance(1)
    return ConformResult(
        ok=not disagreements,
        sdk=target.name,
        first_seed=seed,
        last_seed=case.seed,
        agreed=agreed,
        skipped=case.seed + 1 - seed - count,
        disagreements=tuple(disagreements),
    )


@dataclass(frozen=True)
class _Suite:
    tools: Toolchain
    sdk: str
    output: Path

    def run(self, case: Case) -> Failure | None:
        with tempfile.TemporaryDirectory() as scratch:
            return trial(case, Path(scratch), self.tools, self.sdk)

    def reduced(self, case: Case, failure: Failure) -> Disagreement:
        seen = [failure]

        def fails(smaller: Case) -> bool:
            with suppress(NothingOffloaded):
                if (found := self.run(smaller)) and found.code == failure.code:
                    seen.append(found)
                    return True
            return False

        least = shrink(case, fails)
        self.output.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"seed-{case.seed}-", dir=self.output))
        least.write(folder)
        return Disagreement(
            seed=case.seed,
            code=failure.code,
            message=seen[-1].message,
            operators=least.operators,
            folder=folder,
        )
