from dataclasses import dataclass
from pathlib import Path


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
