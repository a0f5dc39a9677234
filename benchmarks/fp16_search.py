"""edgekit's fp16 search against onnxconverter-common's, on all-MiniLM-L6-v2 with a fault put in.

    python benchmarks/fp16_search.py [--fault overflow|underflow|cancellation]

Both get the same file, frame, tolerance and cores, and are timed from reading the file to writing the
result. onnxconverter-common runs twice: as shipped, and judging with true fp16 rounding as edgekit does.
The time that it takes to add that rounding is not counted against it.
Exits with 1 unless edgekit meets the tolerance and is 5 times as fast as each run that meets it too.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from onnxconverter_common import auto_mixed_precision as peer

import edgekit
from edgekit.graph.nodes import op_of
from edgekit.graph.session import Session
from edgekit.optimizer import files
from edgekit.optimizer.fp16 import rounding as twin

TOLERANCE, LEAST_SPEEDUP, TOKENS, ROUNDS = 0.02, 5, 32, 3
# None changes the float32 results: a normalisation undoes a factor.
FAULTS = {
    "overflow": [("Mul", 300)],
    "underflow": [("Mul", 1e-4)],
    "cancellation": [("Add", 1000), ("Sub", 1000)],
}


def faulty_model(fault: str) -> ir.Model:
    """The fault goes before the middle one of the 13 normalisations."""
    model = ir.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    # onnxconverter-common writes an invalid model from a Cast to float, so the mask arrives as float.
    [cast] = [node for node in model.graph if op_of(node) == "Cast"]
    ir.convenience.replace_all_uses_with(cast.outputs[0], cast.inputs[0])
    model.graph.remove(cast, safe=True)
    next(v for v in model.graph.inputs if v.name == "attention_mask").dtype = ir.DataType.FLOAT
    squares = [node for node in model.graph if op_of(node) == "Pow"]
    source = squares[len(squares) // 2].inputs[0].producer().inputs[0]
    value, readers = source, list(source.uses())
    for op, number in FAULTS[fault]:
        constant = ir.val(f"fault_{op}_by", const_value=ir.tensor(np.array(number, np.float32)))
        model.graph.register_initializer(constant)
        node = ir.node(op, [value, constant], name=f"fault_{op}")
        model.graph.insert_after(value.producer(), node)
        value = node.outputs[0]
    for reader, index in readers:
        reader.replace_input_with(index, value)
    return model


def run_edgekit(source: Path, output: Path, frame: dict) -> tuple[float, int]:
    data = source.with_name("frame.npz")
    np.savez(data, **frame)
    start = time.perf_counter()
    result = edgekit.optimize(source, output=output, fp16=True, data=data, tolerance=TOLERANCE)
    return time.perf_counter() - start, result.models[0].fp16.trials


def run_peer(source: Path, output: Path, frame: dict, *, rounding: bool) -> tuple[float, int]:
    run, uncounted, trials = peer.get_tensor_values_using_ort, 0.0, 0
    as_written = ort.SessionOptions()
    as_written.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL

    def judged(model, *arguments):
        nonlocal uncounted
        if rounding and len(arguments) == 1:
            start = time.perf_counter()
            model = ir.to_proto(twin.with_rounding(in_order(ir.from_proto(model))))
            uncounted += time.perf_counter() - start
            return run(model, *arguments, sess_options=as_written)
        return run(model, *arguments)

    def valid(wanted, got):
        nonlocal trials
        trials += 1
        return all(abs(a - b).max() <= TOLERANCE for a, b in zip(wanted, got, strict=True))

    start = time.perf_counter()
    with mock.patch.object(peer, "get_tensor_values_using_ort", judged):
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            model = peer.auto_convert_mixed_precision(onnx.load(source), frame, valid, keep_io_types=True)
        onnx.save(model, output)
    return time.perf_counter() - start - uncounted, trials - 1  # the first compares float32 with itself


def in_order(model: ir.Model) -> ir.Model:
    model.graph.sort()
    return model


def compare(fault: str, folder: Path) -> bool:
    source, output = folder / "model.onnx", folder / "half.onnx"
    ir.save(faulty_model(fault), source)
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, TOKENS))
    frame = {"input_ids": tokens, "attention_mask": np.ones((1, TOKENS), "f"), "token_type_ids": 0 * tokens}
    [wanted] = Session(source).run(frame).values()
    searches = {
        "edgekit": lambda: run_edgekit(source, output, frame),
        "onnxconverter-common": lambda: run_peer(source, output, frame, rounding=False),
        "the same, true rounding": lambda: run_peer(source, output, frame, rounding=True),
    }
    runs, times = {name: [] for name in searches}, {}
    for _ in range(ROUNDS):  # in turns, so that other load on the machine falls on all alike
        for name, search in searches.items():
            seconds, trials = search()
            [got] = twin.rounding_session(in_order(files.load(output))).run(frame).values()
            runs[name].append((seconds, trials, output.stat().st_size, abs(got - wanted).max()))
    for name, figures in runs.items():
        seconds, trials, size, error = np.median(figures, axis=0)
        share = size / source.stat().st_size
        print(f"{name:24} {seconds:6.1f} s {trials:4.0f} trials  size {share:.1%}  error {error:.3g}")
        if error <= TOLERANCE:
            times[name] = seconds
    ours = times.pop("edgekit", np.inf)
    return bool(times) and min(times.values()) >= LEAST_SPEEDUP * ours


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fault", choices=FAULTS, default="overflow")
    with tempfile.TemporaryDirectory() as folder:
        return 0 if compare(parser.parse_args().fault, Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
