"""Record what TI's emulator gives for conformance cases, for tests/conformance to replay without it.

    python scripts/record_conformance.py TIDL_TOOLS PYTHON RELEASE

A record holds the very model, options and ranges that TIDL got, so it outlives changes to the quantizer.
"""

import argparse
import io
import itertools
import json
import lzma
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from edgekit import bundle, compiler, quantize
from edgekit.compiler import stages
from edgekit.compiler.emulator_check import Emulation
from edgekit.compiler.preparation import NothingOffloaded
from edgekit.conformance import trial
from edgekit.conformance.cases import generate
from edgekit.progress import quietly
from edgekit.runners.tidl import on_emulator, tracing
from edgekit.targets import find_sdk
from edgekit.tidl.artifacts.readers import METADATA, read_metadata
from edgekit.tidl.layers import Kind
from edgekit.toolchain import find_toolchain
from tests.support.records import RECORDS, digest, read_records, seeded_frame

LARGEST = 24_000  # bytes of a record, compressed
CALIBRATED = 8  # every so many seeds, TIDL calibrates the ranges as old releases must


def record(seed, tools, sdk, folder):
    """The record's files by name. None if the case is left out."""
    with (
        mock.patch.object(stages, "import_model", wraps=stages.import_model) as importing,
        mock.patch.object(compiler, "confirm", wraps=compiler.confirm) as confirming,
        mock.patch.object(quantize, "takes_ranges", return_value=bool(seed % CALIBRATED)),
    ):
        failure = trial(generate(seed), folder, tools, sdk.name)
    if failure and seed % CALIBRATED:
        sys.exit(f"Seed {seed}: {failure.message}")
    # A new release numbers the rows of its parameter log by the file of ranges, so that log needs one.
    if failure and not failure.code.startswith("parameters-"):
        print(f"Seed {seed} is left out, as it disagrees under TIDL's calibration: {failure.message}")
        return None
    _, options, calibration, _, ranges = importing.call_args.args
    imported, made = confirming.call_args.args[4].imported, bundle.Bundle.open(folder / "bundle")
    manifest, network = made.manifest, imported.network
    frame = seeded_frame(seed, [network.tensors[name] for name in network.inputs])
    outputs, traces = emulate(made, tools, imported, frame)
    in_float = [name for name in outputs if network.producers[name].kind is Kind.ARM]
    arrays = {f"trace:{name}": traces[name] for name in manifest.approximate if name in traces}
    arrays |= {
        f"output:{name}": outputs[name] for name in (*in_float, *outputs.keys() & manifest.approximate)
    }
    for name in () if ranges is not None else network.inputs:
        arrays[f"frames:{name}"] = np.stack([feed[name] for feed in calibration])
    facts = {
        "seed": seed,
        "options": options,
        "ranges": ranges,
        "subgraphs": [sorted(names) for names in manifest.subgraphs],  # which TI's artifacts confirmed
        "digests": {
            name: digest(values) for name, values in outputs.items() if f"output:{name}" not in arrays
        },
    }
    np.savez(stored := io.BytesIO(), **arrays)
    return {
        "model.onnx": (made.path / bundle.MODEL).read_bytes(),
        "arrays.npz": stored.getvalue(),
        "facts.json": json.dumps(facts).encode(),
    }


def emulate(made, tools, imported, frame):
    """`frame` is as the accelerator takes it."""
    emulation = Emulation(made, imported, read_metadata(made.path / bundle.ARTIFACTS / METADATA), None)
    with mock.patch.object(bundle.Manifest, "board_feed", return_value=frame):
        with on_emulator(made, tools) as session:
            outputs = session.run(frame).outputs
        if not made.manifest.approximate:
            return outputs, {}
        with tracing(made, tools) as run:
            return outputs, emulation.in_simulation(run(frame).files)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("tools", "python", "release"):
        parser.add_argument(name)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the first seed; records below it are kept")
    arguments = parser.parse_args()
    sdk, left = find_sdk(arguments.release), arguments.count
    path = RECORDS / f"{sdk.tools_tag}.tar.xz"
    earlier = read_records(path) if path.exists() else {}
    records = {seed: files for seed, files in earlier.items() if seed < arguments.first}
    with find_toolchain(arguments.tools, arguments.python, sdk) as tools, quietly():
        seeds = itertools.count(arguments.first)
        while left:
            seed = next(seeds)
            with tempfile.TemporaryDirectory() as scratch, suppress(NothingOffloaded):
                files = record(seed, tools, sdk, Path(scratch))
                if files and len(lzma.compress(b"".join(files.values()))) <= LARGEST:
                    left, records[seed] = left - 1, files
    with tarfile.open(path, "w:xz") as archive:
        for seed, files in records.items():
            for name, content in files.items():
                member = tarfile.TarInfo(f"{seed}/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    main()
