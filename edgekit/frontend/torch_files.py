"""Reading PyTorch's files without unpickling anything but tensors. Importing this imports torch."""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch

from edgekit.errors import InputError

_SCALAR = np.float32(0).__reduce__()[0]
# Checkpoints often note an epoch or a score beside the weights. Building such a number runs no other code.
_NUMPY_SCALARS: list[Any] = [
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
]
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
_PREFIXES = ("module.", "_orig_mod.", "model.")  # from DataParallel, torch.compile and Lightning
_PROGRAM_PARTS = re.compile(
    r"archive_format|archive_version|byteorder|\.data/\w+|models/model\.json"
    r"|data/(weights|constants|sample_inputs)/[\w.]+"
)


def load_weights(module: Any, path: Path) -> None:
    """Fill `module` from safetensors or a state dict, which must fit it exactly."""
    state, aliases = _read_state(path)
    own = module.state_dict(keep_vars=True)
    for prefix in _PREFIXES:
        if state.keys() != own.keys() and all(key.startswith(prefix) for key in state):
            bare = {key.removeprefix(prefix): value for key, value in state.items()}
            state = bare if len(bare.keys() & own.keys()) >= len(state.keys() & own.keys()) else state
    if aliases:  # safetensors stores a shared tensor under one of its names
        stored = {id(own[key]): value for key, value in state.items() if key in own}
        state = {key: stored[id(value)] for key, value in own.items() if id(value) in stored} | state
    faults = {
        "missing": [key for key in own if key not in state and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in state if key not in own],
    }
    remedy = "Name the weights that were saved from this network."
    if listed := [f"{len(keys)} {kind} ({', '.join(keys[:3])})" for kind, keys in faults.items() if keys]:
        raise InputError(f"The keys of {path} do not fit the model: {'; '.join(listed)}.", remedy)
    try:
        module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit the model: {' '.join(str(error).split())[:400]}", remedy
        ) from error


def read_program(path: Path) -> Any:
    """The exported program in a .pt2 file.

    torch.export.load unpickles whatever the archive holds and loads its compiled libraries, so it gets
    a copy with only the graph and plain tensors.
    """
    copy = io.BytesIO()
    try:
        with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as plain:
            parts = {name.partition("/")[2]: name for name in archive.namelist()}
            if "models/model.json" not in parts:
                raise ValueError("it holds no exported graph")
            for part in filter(_PROGRAM_PARTS.fullmatch, parts):
                plain.writestr(f"model/{part}", _without_objects(part, archive.read(parts[part]), path))
        copy.seek(0)
        return torch.export.load(copy)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(
            f"Cannot read {path} as an exported program: {error}",
            f"Save it on the CPU with torch.export.save, from PyTorch {torch.__version__}.",
        ) from error


def _without_objects(part: str, content: bytes, path: Path) -> bytes:
    refusal = InputError(
        f"{path} holds pickled Python objects in {part}, and loading them could run any code.",
        "If you trust the file, write a function that returns torch.export.load(FILE), and name it as "
        "package.module:factory.",
    )
    if part.endswith("_config.json"):
        entries = json.loads(content)["config"].values()
        if any(e["use_pickle"] or not re.fullmatch(r"(weight|tensor)_\d+", e["path_name"]) for e in entries):
            raise refusal
    elif part.endswith(".pt") and content:
        saved = io.BytesIO()
        try:
            torch.save(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True), saved)
        except Exception as error:
            raise refusal from error
        return saved.getvalue()
    elif part == "models/model.json":
        graph = json.loads(content)
        graph.pop("guards_code", None)  # Python source, which torch would run
        return json.dumps(graph).encode()
    return content


def _read_state(path: Path) -> tuple[dict[str, Any], bool]:
    """The tensors by name, and whether the format drops the other names of a shared one."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
    except OSError as error:
        raise InputError(f"Cannot read the weights {path}: {error.strerror}.", "Check --weights.") from error
    remedy = "Save model.state_dict() with torch.save or safetensors."
    try:
        if is_safetensors:
            with safetensors.safe_open(path, "pt") as tensors:
                return {key: tensors.get_tensor(key) for key in tensors.keys()}, True  # noqa: SIM118
        with torch.serialization.safe_globals(_NUMPY_SCALARS):
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # as above
        raise InputError(
            f"{path} is damaged, or holds pickled Python objects, which edgekit does not load.",
            f"{remedy} If you trust the file, load it in your factory instead.",
        ) from error
    for key in _WRAPPERS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping) or not any(map(torch.is_tensor, state.values())):
        raise InputError(f"{path} holds no state dict, by itself or under {', '.join(_WRAPPERS)}.", remedy)
    return {str(key): value for key, value in state.items()}, False
