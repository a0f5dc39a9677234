"""Results recorded from TI's emulator by scripts/record_conformance.py. A file is named after its release."""

import hashlib
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np

RECORDS = Path(__file__).parents[1] / "conformance" / "records"


def read_records(path):
    """Each seed's files by name."""
    records = defaultdict(dict)
    with tarfile.open(path) as archive:
        for member in archive:
            seed, name = member.name.split("/")
            records[int(seed)][name] = archive.extractfile(member).read()
    return records


def seeded_frame(seed, inputs):
    """From the one generator whose stream numpy promises to keep. Some of its floats saturate."""
    rng = np.random.RandomState(seed)
    return {
        spec.name: rng.randint(256, size=spec.shape).astype(np.uint8)
        if spec.dtype == "uint8"
        else rng.normal(0, 1.2, spec.shape).astype(np.float32)
        for spec in inputs
    }


def digest(values):
    return hashlib.sha256((values + values.dtype.type(0)).tobytes()).hexdigest()[:16]  # -0.0 becomes 0.0
