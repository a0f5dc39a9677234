"""Go on with a bundle for which TI's tools did not do what edgekit predicted."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from edgekit.bundle import Bundle
from edgekit.bundle.atomic import require_nothing_lost, staged
from edgekit.bundle.unconfirmed import destination_of, drop_waiting, waiting
from edgekit.commands import Accept
from edgekit.errors import CheckFailed, InputError
from edgekit.keywords import AcceptKeywords
from edgekit.options import PathLike
from edgekit.tidl.artifacts import ACCEPTABLE, Fault, faults_of
from edgekit.tidl.artifacts.verification import verify_folder


@dataclass(frozen=True, kw_only=True)
class AcceptResult:
    bundle: Path
    accepted: tuple[Fault, ...]


def accept(bundle: PathLike | None = None, **keywords: Unpack[AcceptKeywords]) -> AcceptResult:
    """Put the bundle that `compile` left in BUNDLE.unconfirmed in BUNDLE's place. Name either of the two.

    Its manifest keeps the failed checks, which `verify` then gives as notes.
    """
    given = Accept.of(bundle=bundle, **keywords)
    path = given.bundle_path
    held = Bundle.open(next(iter(waiting(path)), path))
    faults = faults_of(held.manifest.checks)
    if held.manifest.accepted or not faults:
        raise InputError(f"{held.path} has no failed check that waits to be accepted.", "Use it as it is.")
    for fault in verify_folder(held.path)[1].faults:
        if fault.code not in (*ACCEPTABLE, "not-compiled"):
            raise CheckFailed(f"{held.path} is unusable ({fault.code}): {fault.message}", fault.remedy)
    destination = destination_of(held.path)
    if not given.overwrite:
        require_nothing_lost(destination, compiled=held.manifest.compiled)
    with staged(destination) as folder:
        shutil.copytree(held.path, folder, symlinks=True, dirs_exist_ok=True)
        replace(held.manifest, accepted=True).write(folder)
    if held.path != destination:
        shutil.rmtree(held.path, ignore_errors=True)
    drop_waiting(destination)
    return AcceptResult(bundle=destination, accepted=faults)
