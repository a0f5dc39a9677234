"""What goes to a board: the files of one of our bundles, or of a model from TI's zoo."""

from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle import ARTIFACTS, Bundle, sha256
from edgekit.errors import CheckFailed
from edgekit.runtime.payload import deployed_files

_MODEL_SUFFIXES = {".onnx", ".tflite"}


@dataclass(frozen=True)
class Parcel:
    path: Path
    hashes: dict[str, str]  # file: SHA-256
    sdk: str | None

    @classmethod
    def of_bundle(cls, bundle: Bundle, *, cpu: bool) -> "Parcel":
        return cls(
            bundle.path, deployed_files(bundle, cpu=cpu), bundle.manifest.sdk_tag or bundle.manifest.sdk
        )

    @classmethod
    def of_folder(cls, path: Path, sdk: str | None) -> "Parcel":
        """TI's layout has no manifest. Deeper folders, such as tempDir, hold only the compiler's scratch."""
        found = (
            file for folder in ("", "model", ARTIFACTS) for file in sorted((path / folder).glob("[!.]*"))
        )
        files = list(filter(Path.is_file, found))
        if not any(file.suffix in _MODEL_SUFFIXES for file in files):
            raise CheckFailed(
                f"{path} has artifacts but no .onnx or .tflite model, and a board needs both.",
                f"Name the folder that holds model/ and {ARTIFACTS}/, or put the compiled model in model/.",
            )
        hashes = {file.relative_to(path).as_posix(): sha256(file) for file in files}
        return cls(path, hashes, sdk)

    @property
    def origin(self) -> str:
        """What stays the same when a bundle is compiled again."""
        return str(self.path.resolve())

    def size(self, file: str) -> int:
        return (self.path / file).stat().st_size
