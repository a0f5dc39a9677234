from dataclasses import dataclass
from pathlib import Path

from edgekit.report.results.compile import CompileResult
from edgekit.report.results.eval import EvalResult
from edgekit.report.results.verify import VerifyResult


@dataclass(frozen=True)
class DemoResult:
    ok: bool
    folder: Path
    compile: CompileResult
    verify: VerifyResult | None  # None without TI's tools, which leaves nothing to verify
    eval: EvalResult | None  # None if verification failed
