from dataclasses import dataclass
from typing import Literal

Area = Literal["host", "toolchain", "board"]


@dataclass(frozen=True)
class Finding:
    area: Area
    ok: bool
    message: str
    remedy: str | None


@dataclass(frozen=True, kw_only=True)
class DoctorResult:
    ok: bool
    sdk: str  # what the toolchain was checked for
    checks: tuple[Finding, ...]
