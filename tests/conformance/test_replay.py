"""edgekit's model of TIDL, against what TI's own importer and emulator did."""

import io
import json

import numpy as np
import onnx
import pytest

from edgekit.evaluate.layer_access import LayerReader
from edgekit.frontend.onnx_file import load_model
from edgekit.targets import find_sdk
from edgekit.tidl.simulate import prediction
from edgekit.tidl.simulate.importer import import_model
from tests.support.records import RECORDS, digest, read_records, seeded_frame

RELEASES = {
    path.name.removesuffix(".tar.xz"): read_records(path) for path in sorted(RECORDS.glob("*.tar.xz"))
}
CASES = [(release, seed) for release, records in RELEASES.items() for seed in records]


def named(arrays, kind):
    return {key.removeprefix(f"{kind}:"): arrays[key] for key in arrays if key.startswith(f"{kind}:")}


def test_there_are_records():
    assert len(RELEASES["11_02_04_00"]) >= 200


@pytest.mark.parametrize(("release", "seed"), CASES)
def test_plan_and_results_are_those_of_tis_tools(release, seed, tmp_path):
    files = RELEASES[release][seed]
    facts, arrays = json.loads(files["facts.json"]), np.load(io.BytesIO(files["arrays.npz"]))
    (tmp_path / "model.onnx").write_bytes(files["model.onnx"])
    stacks, traces, outputs = (named(arrays, kind) for kind in ("frames", "trace", "output"))
    frames = [dict(zip(stacks, frame, strict=True)) for frame in zip(*stacks.values(), strict=True)]

    model = load_model(tmp_path / "model.onnx")
    imported = import_model(model, facts["options"], frames, find_sdk(release), facts["ranges"])

    assert [sorted(node.name for node in nodes) for nodes in imported.plan.subgraphs] == facts["subgraphs"]
    network, allowed = imported.network, prediction.tolerances(imported, facts["options"])
    onnx.save(prediction.simulation(imported, {}), tmp_path / "sim.onnx")
    # An approximate layer is compared on its own, and what follows it goes on from the emulator's values.
    reader = LayerReader(tmp_path / "sim.onnx", [*traces, *network.outputs], traces)
    found = reader.run(seeded_frame(seed, [network.tensors[name] for name in network.inputs]) | traces)
    assert {name: digest(found[name]) for name in facts["digests"]} == facts["digests"]
    for name, values in (traces | outputs).items():
        if fixed := imported.fixed.get(network.producers[name]):
            assert np.abs(found[name] - values).max() * fixed.output.scale <= allowed.get(name, 0), name
        else:
            np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-5 * np.abs(values).max())
