"""Measure accuracy on TI's emulator: edgekit's quantizer, and TIDL's own calibration."""

import argparse
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
from comparison import accuracy, report
from comparison.cases import Case, literal_session, load_cases
from onnx import TensorProto, helper, numpy_helper

import edgekit
from edgekit.bundle import SIM, Bundle
from edgekit.runners.tidl import on_emulator
from edgekit.targets import Sdk, find_sdk
from edgekit.tensors import Feed
from edgekit.toolchain import Toolchain, find_toolchain


def _calibration(**switches: int) -> dict[str, object]:
    options = {f"advanced_options:{name}": value for name, value in switches.items()}
    return {"method": "tidl", "tidl_options": {"accuracy_level": 9, **options}}


_BIASES = {"bias_calibration": 1, "calibration_iterations": 5}
SETTINGS: dict[str, dict[str, object]] = {
    "edgekit int8": {"max_16bit": 0},
    "edgekit": {},
    "edgekit 16 bits": {"bits": 16},
    "tidl defaults": {"method": "tidl"},
    "tidl simple": {"method": "tidl", "tidl_options": {"accuracy_level": 0}},
    "tidl extremes": {"method": "tidl", "tidl_options": {"accuracy_level": 2}},
    "tidl unclipped": _calibration(activation_clipping=0, weight_clipping=0, **_BIASES),
    "tidl per channel": _calibration(
        activation_clipping=1, weight_clipping=1, channel_wise_quantization=1, **_BIASES
    ),
}
_MARKS = 4096  # values of a frame by which the replay knows it


def measure(case: Case, setting: str, tools: Toolchain, sdk: Sdk, folder: Path) -> dict[str, float]:
    recipe = [
        f"{key} = {json.dumps(value)}" for key, value in asdict(case.preprocess).items() if value is not None
    ]
    (config := folder / "edgekit.toml").write_text("\n".join(["[preprocess]", *recipe]))
    place = {"toolchain": tools.installation.tools, "toolchain_python": tools.installation.python}
    result = edgekit.compile(
        case.model, case.calib, folder / "bundle", sdk=sdk.name, config=config, **place, **SETTINGS[setting]
    )
    bundle, frames = Bundle.open(result.bundle), list(case.frames(case.test))
    with on_emulator(bundle, tools) as session:
        emulated = [session.run(frame).outputs for frame in frames]
    onnx.save(replay(frames, emulated), folder / "replay.onnx")
    simulation, names, equal = literal_session(bundle.path / SIM), list(emulated[0]), []
    for frame, outputs in zip(frames, emulated, strict=True):
        pairs = zip(simulation.run(names, frame), outputs.values(), strict=True)
        # Nodes on the Arm run in two builds of onnxruntime, whose last bits differ.
        equal += [np.isclose(ours, theirs, rtol=1e-5, atol=1e-6).mean() for ours, theirs in pairs]
    return accuracy.of(case, folder / "replay.onnx") | {
        "predicted_db": accuracy.of(case, bundle.path / SIM)["sqnr_db"],
        "equal": 100 * float(np.mean(equal)),
        "confirmed": sum(check.status == "confirmed" for check in result.checks),
    }


def replay(frames: list[Feed], results: list[Feed]) -> onnx.ModelProto:
    """A model that answers each test frame with the emulator's results, so that any scorer can take them."""
    name, first = next(iter(frames[0].items()))
    places = np.linspace(0, first.size - 1, _MARKS).astype(np.int64)
    stored = {
        "replay/flat": np.array([-1], np.int64),
        "replay/places": places,
        "replay/marks": np.stack([frame[name].ravel()[places] for frame in frames]),
        **{f"replay/of {key}": np.stack([found[key] for found in results]) for key in results[0]},
    }
    nodes = [
        helper.make_node("Reshape", [name, "replay/flat"], ["replay/row"]),
        helper.make_node("Gather", ["replay/row", "replay/places"], ["replay/seen"]),
        helper.make_node("Sub", ["replay/marks", "replay/seen"], ["replay/apart"]),
        helper.make_node("ReduceL1", ["replay/apart"], ["replay/distances"], axes=[1], keepdims=0),
        helper.make_node("ArgMin", ["replay/distances"], ["replay/frame"], keepdims=0),
        *(helper.make_node("Gather", [f"replay/of {key}", "replay/frame"], [key]) for key in results[0]),
    ]
    graph = helper.make_graph(
        nodes,
        "replay",
        [helper.make_tensor_value_info(key, TensorProto.FLOAT, x.shape) for key, x in frames[0].items()],
        list(map(helper.make_empty_tensor_value_info, results[0])),
        [numpy_helper.from_array(values, key) for key, values in stored.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a TOML file like benchmarks/demo.toml")
    parser.add_argument("tools", help="TI's tidl_tools folder")
    parser.add_argument("python", help="the Python with TI's onnxruntime")
    parser.add_argument("--sdk", type=find_sdk, default="11.2")
    parser.add_argument("--only", action="append", choices=SETTINGS, help="measure just these settings")
    parser.add_argument("--case", action="append", metavar="NAME", help="measure just these cases")
    options = parser.parse_args()
    cases = load_cases(options.cases)
    columns = {"agreement": ".1f", "sqnr_db": ".2f", "predicted_db": ".2f", "equal": ".3f", "confirmed": "d"}
    print(report.markdown("Model;Setting;Agreement, %;SQNR, dB;Predicted, dB;Equal, %;Checks confirmed", []))
    tools = find_toolchain(options.tools, options.python, options.sdk)
    if tools is None:
        parser.error("name the folder of TI's tools")
    with tools:
        for name in options.case or cases:
            for setting in options.only or SETTINGS:
                with tempfile.TemporaryDirectory() as scratch:
                    found = measure(cases[name], setting, tools, options.sdk, Path(scratch))
                cells = (report.cell(found.get(key), style) for key, style in columns.items())
                print(f"| {name} | {setting} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
