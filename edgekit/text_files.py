"""Text files as people save them, up to a limit."""

from pathlib import Path

from edgekit.errors import InputError


def read_text(path: Path, most_mb: int) -> str:
    """Raises OSError if the file cannot be read."""
    from charset_normalizer import from_bytes

    if path.stat().st_size > most_mb << 20:
        raise InputError(
            f"{path} holds more than {most_mb} MB.", "Check the path, or use a part of the file."
        )
    found = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if found is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.", "Save it as UTF-8.")
    return str(found).replace("\r\n", "\n").replace("\r", "\n")
