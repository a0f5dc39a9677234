"""The model of TIDL's import on float graphs, whose parameters it must round itself."""

import onnx
import onnx_ir as ir
import pytest

from edgekit.targets import find_sdk
from edgekit.tidl.offload.plan import plan_offload
from edgekit.tidl.options import DENY_LIST, compile_options
from edgekit.tidl.simulate import prediction
from edgekit.tidl.simulate.importer import import_model
from tests.support.quantizing import sqnr_db
from tests.support.random_graphs import random_frames, random_graph
from tests.support.simulations import assert_same_on_every_host, run


@pytest.mark.parametrize("pins", [False, True])
@pytest.mark.parametrize("seed", [*range(20), 123])  # 123: a later subgraph's scale hangs on float input
def test_simulation_is_near_float_and_the_same_on_every_host(seed, pins, tmp_path):
    sdk = "8.6" if seed % 5 == 4 else "11.2"
    model = random_graph(seed, pins=pins, tables=seed % 3 == 2, arm=seed % 4 == 3)
    frames = random_frames(model, 6, seed)
    denied = plan_offload(ir.from_proto(model), find_sdk(sdk), {}).denied
    calibration, options = frames[:4], compile_options("static", 8, 4, {DENY_LIST: list(denied)})
    frames.append({name: 3 * values for name, values in frames[0].items()})  # saturates

    imported = import_model(ir.from_proto(model), options, calibration, find_sdk(sdk))
    sim = prediction.simulation(imported, {})

    onnx.checker.check_model(sim, full_check=True)
    assert sqnr_db(run(model, calibration), run(sim, calibration)) > 10
    assert_same_on_every_host(sim, frames, tmp_path)
    assert prediction.changed_parameters(imported)
