"""The models and frames to measure on."""

import shutil
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime

from edgekit.data.frames import Frames, open_frames
from edgekit.errors import InputError
from edgekit.options import parse
from edgekit.recipe import Preprocess
from edgekit.tensors import TensorSpec


@dataclass(frozen=True, kw_only=True)
class Case:
    model: Path
    calib: Path
    test: Path
    preprocess: Preprocess = field(default_factory=Preprocess)
    max_16bit: float | None = None
    scorer: tuple[str, ...] = ()

    def frames(self, source: Path) -> Frames:
        inputs = [
            TensorSpec(value.name, tuple(n if isinstance(n, int) else 1 for n in value.shape))
            for value in literal_session(self.model).get_inputs()
        ]
        return open_frames(source, inputs, self.preprocess)

    def stage(self, folder: Path, times: int) -> None:
        """Write the calibration frames `times` over: as they are for edgekit, as arrays for the others."""
        (folder / "arrays").mkdir()
        frames = self.frames(self.calib)
        for turn in range(times):
            copy = folder / "calib" / str(turn)
            copy.mkdir(parents=True)
            if self.calib.is_dir():
                shutil.copytree(self.calib, copy / "frames")
            else:
                shutil.copy(self.calib, copy)
            for index, feed in enumerate(frames):
                np.savez(folder / "arrays" / f"{turn:04}-{index:06}.npz", **feed)


def load_cases(path: Path) -> dict[str, Case]:
    try:
        table = tomllib.loads(path.read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.", "See benchmarks/demo.toml.") from error
    cases = parse(dict[str, Case], table, str(path), path.resolve().parent)
    for name, case in cases.items():
        for source in (case.model, case.calib, case.test):
            if not source.exists():
                raise InputError(f"{source} does not exist.", f"Mend [{name}] in {path}.")
    return cases


def literal_session(model: Path) -> onnxruntime.InferenceSession:
    """With optimizations off, each Q/DQ pair rounds as written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # two sessions take turns
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
