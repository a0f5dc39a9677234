"""Check a bundle and write an archive of what a board needs."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from edgekit.bundle import MANIFEST, Bundle, sha256
from edgekit.bundle.archive import is_packed, write_archive
from edgekit.bundle.atomic import require_own
from edgekit.bundle.files import packed_files
from edgekit.bundle.sources import require_current
from edgekit.commands import Pack
from edgekit.errors import CheckFailed, InputError
from edgekit.keywords import PackKeywords
from edgekit.options import PathLike
from edgekit.tidl.artifacts import faults_of
from edgekit.tidl.artifacts.verification import verify_folder


@dataclass(frozen=True, kw_only=True)
class PackResult:
    bundle: Path
    archive: Path
    folder: str  # the one that the archive unpacks into
    cpu: bool
    files: tuple[str, ...]  # within that folder
    bytes: int  # of the archive
    sha256: str


def pack(bundle: PathLike | None = None, *, output: PathLike, **keywords: Unpack[PackKeywords]) -> PackResult:
    """Verify `bundle`, and write what a board needs of it to `output`: a .tar.gz, .tar or .zip.

    `cpu` adds sim.onnx for the Arm cores, and needs no compiled bundle.
    """
    given = Pack.of(bundle=bundle, output=output, **keywords)
    path, archive, cpu = given.bundle_path, given.output, given.cpu
    opened = Bundle.open(path)
    if archive.resolve().is_relative_to(path.resolve()):
        raise InputError(f"{archive} lies inside the bundle.", "Choose another folder with -o.")
    if not given.allow_stale:
        require_current(path)
    if not given.overwrite:
        require_own(archive, is_packed, "an archive")
    waiting = () if opened.manifest.accepted else faults_of(opened.manifest.checks)
    if faults := verify_folder(path)[1].faults if opened.manifest.compiled else waiting:
        raise CheckFailed(
            f"{path} fails verification: {' '.join(fault.message for fault in faults)}",
            f"Nothing was packed. {faults[0].remedy}",
        )
    files = packed_files(opened, cpu=cpu)
    top = re.sub(r"[^\w.-]+", "_", opened.manifest.name).strip(".-") or "model"
    with tempfile.TemporaryDirectory() as scratch:
        # A manifest of these files alone makes the unpacked folder a bundle in its own right.
        replace(opened.manifest, files=files).write(Path(scratch))
        members = {name: path / name for name in files} | {MANIFEST: Path(scratch, MANIFEST)}
        write_archive(archive, {f"{top}/{name}": source for name, source in members.items()})
    return PackResult(
        bundle=path,
        archive=archive,
        folder=top,
        cpu=cpu,
        files=tuple(sorted(members)),
        bytes=archive.stat().st_size,
        sha256=sha256(archive),
    )
