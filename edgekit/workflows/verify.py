from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from edgekit.bundle.unconfirmed import waiting
from edgekit.commands import Verify
from edgekit.keywords import VerifyKeywords
from edgekit.options import PathLike
from edgekit.tidl.artifacts import Fault
from edgekit.tidl.artifacts.verification import verify_folder


@dataclass(frozen=True, kw_only=True)
class VerifyResult:
    """A value is None where the files do not tell it."""

    ok: bool
    path: Path
    bits: int | None  # the widest among the subgraphs
    sdk: str | None
    subgraphs: int
    offloaded_nodes: int | None
    total_nodes: int | None
    faults: tuple[Fault, ...]
    notes: tuple[str, ...]


def verify(bundle: PathLike | None = None, **keywords: Unpack[VerifyKeywords]) -> VerifyResult:
    """Check that a bundle, or any folder of TIDL artifacts, is whole and fit for a TDA4VM.

    `bits` is the width to insist on; a bundle's default is the one that it was compiled for.
    """
    given = Verify.of(bundle=bundle, **keywords)
    path = given.bundle_path
    later = waiting(path)
    if later and not path.exists():
        path, later = later[0], []
    artifacts, findings = verify_folder(path, given.bits)
    findings.notes += [f"A later compile failed a check, and waits in {held}." for held in later]
    offloaded = None if artifacts.nodes is None else {node for part in artifacts.nodes for node in part}
    total = artifacts.metadata.total_nodes if artifacts.metadata else None
    if offloaded and total and total > len(offloaded):
        findings.notes.insert(0, f"Partial offload: {total - len(offloaded)} node(s) run on the Arm cores.")
    return VerifyResult(
        ok=not findings.faults,
        path=path,
        bits=max((net.bits for net in artifacts.nets), default=None),
        sdk=artifacts.sdk.name if artifacts.sdk else None,
        subgraphs=len(artifacts.nodes or artifacts.subgraphs),
        offloaded_nodes=None if offloaded is None else len(offloaded),
        total_nodes=total,
        faults=tuple(findings.faults),
        notes=tuple(findings.notes),
    )
