"""How far a quantized model is from its float original, on the test frames."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from comparison.cases import Case, literal_session


def of(case: Case, candidate: Path) -> dict[str, float]:
    """The scorer's figures, and ours for those that it does not give."""
    scored = _scored(case, candidate) if case.scorer else {}
    return scored if {"mad", "sqnr_db"} <= scored.keys() else _errors(case, candidate) | scored


def _errors(case: Case, candidate: Path) -> dict[str, float]:
    reference, quantized = literal_session(case.model), literal_session(candidate)
    names = [output.name for output in reference.get_outputs()]
    totals = np.zeros((len(names), 4))
    for feed in case.frames(case.test):
        for total, truth, got in zip(
            totals, reference.run(names, feed), quantized.run(names, feed), strict=True
        ):
            truth = truth.astype(np.float64)
            error = got.reshape(truth.shape) - truth
            total += np.square(truth).sum(), np.square(error).sum(), np.abs(error).sum(), error.size
    signal, noise, distance, count = totals.T
    ratios = np.maximum(signal, 1e-30) / np.maximum(noise, 1e-30)
    return {"mad": float(distance.sum() / count.sum()), "sqnr_db": float(10 * np.log10(ratios.min()))}


def _scored(case: Case, candidate: Path) -> dict[str, float]:
    words = {"{python}": sys.executable, "{model}": str(case.model), "{candidate}": str(candidate)}
    command = [words.get(word, word) for word in case.scorer]
    printed = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {key: float(printed[key]) for key in ("agreement", "mad", "sqnr_db") if key in printed}
