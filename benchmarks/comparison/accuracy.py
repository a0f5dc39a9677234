"""How far a quantized model is from its float original, on the test frames."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from comparison.cases import Case, literal_session


def errors(case: Case, candidate: Path) -> dict[str, float]:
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


def agreement(case: Case, candidate: Path) -> dict[str, float]:
    if not case.scorer:
        return {}
    words = {"{python}": sys.executable, "{model}": str(case.model), "{candidate}": str(candidate)}
    command = [words.get(word, word) for word in case.scorer]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return {"agreement": float(json.loads(printed)["agreement"])}
