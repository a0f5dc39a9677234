"""The files that a bundle was made from. The record is never deployed or packed."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from edgekit.bundle import SOURCES, sha256
from edgekit.errors import CheckFailed, InputError
from edgekit.options import parse


@dataclass(frozen=True)
class Sources:
    """Paths are relative to the bundle, so that a project can move."""

    calib: str | None = None
    model: dict[str, str] = field(default_factory=dict)  # each of its files: SHA-256

    @classmethod
    def of(cls, bundle: Path, calib: Path, model: Iterable[Path]) -> "Sources":
        def relative(path: Path) -> str:
            # A link is not followed, for it may be moved to new weights.
            path, start = path.parent.resolve() / path.name, bundle.resolve()
            return os.path.relpath(path, start) if path.anchor == start.anchor else str(path)

        return cls(
            relative(calib), {relative(path): sha256(path) for path in sorted(model) if path.is_file()}
        )

    @classmethod
    def read(cls, bundle: Path) -> "Sources":
        try:
            return parse(cls, json.loads((bundle / SOURCES).read_bytes()), SOURCES)
        except FileNotFoundError:  # it came from an archive, or from before there was such a record
            return cls()
        except (ValueError, RecursionError, InputError) as error:
            raise InputError(f"{bundle / SOURCES} is damaged.", "Compile again.") from error

    def write(self, folder: Path) -> None:
        (folder / SOURCES).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")


def located(bundle: Path, relative: str) -> Path:
    return Path(os.path.normpath(bundle.resolve() / relative))


def require_current(bundle: Path) -> None:
    """A model that has gone cannot be compared, and is no fault."""
    for name, digest in Sources.read(bundle).model.items():
        if (path := located(bundle, name)).is_file() and sha256(path) != digest:
            raise CheckFailed(
                f"{path} has changed since {bundle} was compiled, so the bundle has the old weights.",
                "Compile again. To use the old weights, pass --allow-stale.",
            )
