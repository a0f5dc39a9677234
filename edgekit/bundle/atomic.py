"""Builds a bundle, a folder or a file beside its destination and swaps it in whole."""

import ctypes
import hashlib
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

from filelock import FileLock

from edgekit.bundle import BUG_REPORT, INFER, MANIFEST, PARAMS, README, SOURCES, Bundle, sha256
from edgekit.errors import InputError

_UNLISTED = {MANIFEST, BUG_REPORT, SOURCES, "deployed.json"}  # edgekit's own, with no hash in the manifest
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "__pycache__"}
_NEW, _OLD, _LOCK = "new", "old", "lock"


@contextmanager
def staged(
    destination: Path, keep: Sequence[Path] = (), require_ours: Callable[[Path], None] | None = None
) -> Iterator[Path]:
    """Yield an empty folder, which replaces `destination` if the block ends normally and leaves it there.

    `keep` names the user's inputs, which the swap must not take away. `require_ours` refuses a folder that
    is not edgekit's to replace: by default, anything but a bundle.
    """
    destination = destination.resolve()
    _clear_leftovers(destination)
    _require_replaceable(destination, keep, require_ours)
    with _workspace(destination) as workspace:
        yield workspace / _NEW
        if not (workspace / _NEW).exists():
            return
        _require_replaceable(destination, keep, require_ours)  # a long run leaves time to put files there
        if not _exchange(workspace / _NEW, destination):
            with suppress(FileNotFoundError):
                destination.rename(workspace / _OLD)
            (workspace / _NEW).rename(destination)


@contextmanager
def staged_file(
    destination: Path, keep: Sequence[Path] = (), companion: Path | None = None
) -> Iterator[Path]:
    """Yield a path whose file, if written, replaces `destination`; so does a `companion` beside it."""
    if destination.is_dir():
        raise InputError(f"{destination} is a folder.", "Name a file with -o.")
    for target, path in product((destination, companion or destination), keep):
        if target.exists() and path.exists() and target.samefile(path):
            raise InputError(
                f"Writing {target} would replace the source {path}.", "Choose another name with -o."
            )
    _clear_leftovers(destination)
    with _workspace(destination) as workspace:
        yield (draft := workspace / _NEW / destination.name)
        if companion and (workspace / _NEW / companion.name).exists():
            destination.unlink(missing_ok=True)  # the old file must never meet the new companion
            (workspace / _NEW / companion.name).replace(companion)
        if draft.exists():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(destination)


@contextmanager
def _workspace(destination: Path) -> Iterator[Path]:
    workspace = destination.parent / (_prefix(destination) + secrets.token_hex(4))
    try:
        (workspace / _NEW).mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"Cannot write in {destination.parent}: {error.strerror}.", "Choose another folder with -o."
        ) from error
    try:
        with FileLock(workspace / _LOCK):  # the system releases it however this process ends
            yield workspace
    finally:
        _discard(workspace, destination)


def require_own(destination: Path, is_ours: Callable[[Path], object], what: str) -> None:
    """Refuse to replace a file, unless it is an earlier `what`."""
    if os.path.isfile(destination) and destination.stat().st_size and not is_ours(destination):
        raise InputError(
            f"{destination} exists, and is not {what} that edgekit wrote.",
            "Choose another name, or pass --overwrite.",
        )


def require_nothing_lost(destination: Path, *, compiled: bool) -> None:
    """Refuse to replace a bundle that holds more than the new one will."""
    try:
        manifest = Bundle.open(destination).manifest
    except InputError:
        return  # `staged` judges what is no bundle
    if manifest.compiled and not compiled:
        raise InputError(
            f"{destination} is compiled, and without TI's tools the new bundle would not be.",
            "Name the tools with --toolchain, choose another folder with -o, or pass --overwrite.",
        )
    for name in (INFER, PARAMS, README):
        if (
            name in manifest.files
            and (destination / name).is_file()
            and sha256(destination / name) != manifest.files[name]
        ):
            raise InputError(
                f"{destination / name} was edited, and a new bundle would drop the change.",
                "Move that file into your project, or pass --overwrite.",
            )


def _prefix(destination: Path) -> str:
    """Of its workspaces' names, which must fit in 255 bytes too."""
    name = os.fsencode(destination.name)
    return f".{destination.name if len(name) < 200 else hashlib.sha256(name).hexdigest()}.edgekit-"


def hash_files(folder: Path) -> dict[str, str]:
    """The SHA-256 of each file that a manifest lists, by its path within `folder`."""
    return {name: sha256(folder / name) for name in _contents(folder)}


def unlisted_files(bundle: Bundle) -> list[str]:
    """The files in a bundle's folder that edgekit did not write."""
    return [name for name in _contents(bundle.path) if name not in bundle.manifest.files]


def is_replaceable(destination: Path, keep: Sequence[Path] = ()) -> bool:
    try:
        _require_replaceable(destination.resolve(), keep)
    except InputError:
        return False
    return True


def _contents(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    paths = (path.relative_to(folder) for path in files)
    names = {path.as_posix() for path in paths if _LITTER.isdisjoint(path.parts)}
    return sorted(names - _UNLISTED)


def _require_replaceable(
    destination: Path, keep: Sequence[Path], require_ours: Callable[[Path], None] | None = None
) -> None:
    for path in keep:
        if any(
            place.is_relative_to(destination) for place in (path.resolve(), path.parent.resolve() / path.name)
        ):
            raise InputError(f"Writing {destination} would delete {path}.", "Choose another folder with -o.")
    if Path.cwd().is_relative_to(destination):
        raise InputError(
            f"Writing {destination} would replace the current folder.",
            "Choose another folder with -o, or run edgekit from outside it.",
        )
    if not destination.exists():
        return
    if destination.is_dir() and all(path.name in _LITTER for path in destination.iterdir()):
        return
    (require_ours or _require_bundle)(destination)


def _require_bundle(destination: Path) -> None:
    try:
        strangers = unlisted_files(Bundle.open(destination))
    except InputError as error:
        raise InputError(
            f"{destination} exists, and edgekit did not make it or cannot read its {MANIFEST}.",
            "Choose another folder with -o, or remove this one yourself.",
        ) from error
    if strangers:
        more = f" and {len(strangers) - 3} more" if len(strangers) > 3 else ""
        raise InputError(
            f"{destination} holds files that edgekit did not write: {', '.join(strangers[:3])}{more}.",
            "Move them out of the bundle, or choose another folder with -o.",
        )


def _clear_leftovers(destination: Path) -> None:
    name = re.compile(re.escape(_prefix(destination)) + "[0-9a-f]{8}")
    for workspace in destination.parent.glob(".*.edgekit-*"):
        if name.fullmatch(workspace.name):
            with suppress(OSError):  # a timeout among them: that run is still going
                with FileLock(workspace / _LOCK, timeout=0):
                    pass
                _discard(workspace, destination)


def _discard(workspace: Path, destination: Path) -> None:
    """Remove a workspace, after undoing a swap that stopped between its two renames."""
    if (workspace / _OLD).exists() and (workspace / _NEW).exists() and not destination.exists():
        (workspace / _OLD).rename(destination)
    shutil.rmtree(workspace, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False if one is missing, or the system or file system cannot."""
    if sys.platform == "win32":
        return False
    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    current_folder, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(current_folder, one, current_folder, other, swap) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(one, other, swap) == 0
