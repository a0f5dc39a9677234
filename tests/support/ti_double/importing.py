"""The double's import.

Its partition and arithmetic are edgekit's own, with the deviations that a test asks for. So it cannot show
that edgekit is right about TIDL: the results recorded from TI's emulator do that.
"""

import io
import json
import tempfile
import traceback
from base64 import b64decode
from dataclasses import replace
from functools import cache
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

import numpy as np
from onnx import helper, numpy_helper

from edgekit.frontend.onnx_file import load_model
from edgekit.graph.nodes import name_of, spec_of
from edgekit.targets import find_sdk
from edgekit.tidl import options as keys
from edgekit.tidl.layers import Kind
from edgekit.tidl.offload.placement import obstacle
from edgekit.tidl.offload.plan import entering, leaving
from edgekit.tidl.simulate import prediction
from edgekit.tidl.simulate.importer import import_model
from edgekit.tidl.simulate.precision import tidl_name
from edgekit.tidl.simulate.ranges import CONVERTED, read_entries

from .deviations import Deviations


@cache
def port():
    """The double's Python lacks edgekit, so it asks the tests' own process, on loopback."""
    server = ThreadingTCPServer(("127.0.0.1", 0), _Importer)
    server.daemon_threads = True
    Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


class _Importer(StreamRequestHandler):
    def handle(self):
        job, stacks = json.loads(self.rfile.readline()), np.load(io.BytesIO(self.rfile.read()))
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, "model.onnx")).write_bytes(b64decode(job["model"]))
            model = load_model(path)
        frames = [dict(zip(job["inputs"], row, strict=True)) for row in zip(*stacks.values(), strict=True)]
        try:
            found, program = _import(model, frames, job, Deviations(**job["deviations"]))
        except Exception:
            self.wfile.write(json.dumps({"error": traceback.format_exc()}).encode())
            return
        self.wfile.write(json.dumps(found).encode() + b"\n" + program.SerializeToString())


def _import(model, frames, job, deviations):
    options, sdk = job["options"], find_sdk(job["sdk"])
    refused = [node.name for node in model.graph if node.op_type in deviations.refused or obstacle(node, sdk)]
    options[keys.DENY_LIST] = ",".join([*keys.names_in(options, keys.DENY_LIST), *refused])
    imported = import_model(model, options, frames, sdk, _given(job["ranges"]))
    errors = prediction.parameter_errors(imported)
    for layer in map(imported.network.producers.get, deviations.moved_weights):
        weights = imported.fixed[layer].weights
        moved = weights.integers.copy()
        moved.flat[0] -= np.sign(moved.flat[0]) or 1
        imported.fixed[layer] = replace(imported.fixed[layer], weights=replace(weights, integers=moved))
        errors[layer.output] = 1 / weights.scale
    nets = [_net(imported, nodes, errors) for nodes in imported.plan.subgraphs]
    return {"nodes": len(model.graph), "nets": nets}, _program(imported, deviations)


def _given(text):
    if text is None:
        return None
    entries = read_entries(text)
    conversions = {entry.name: entry.extremes for entry in entries if "Convert" in entry.kind}
    return conversions | {e.name.removesuffix(CONVERTED): e.extremes for e in entries if "Data" not in e.kind}


def _net(imported, nodes, errors):
    network = imported.network
    layers = next(group for group in network.subgraphs if group[-1].node in nodes)
    ends = [*entering(nodes), *leaving(nodes)]
    return {
        "nodes": [list(network.model.graph).index(node) for node in nodes],
        "inputs": list(map(name_of, entering(nodes))),
        "outputs": list(map(name_of, leaving(nodes))),
        "shapes": {value.name: spec_of(value).shape for value in ends},
        "types": {value.name: int(value.dtype) for value in ends},
        "layers": [
            {
                "label": tidl_name(network, layer) if name == layer.output else name,
                "tensor": name,
                "converts": layer.kind is Kind.INPUT,
                "extremes": imported.ranges.get(layer, (0, 0)),
                "scale": imported.fixed[layer].output.scale,
                "dtype": imported.fixed[layer].output.dtype.name,
                "error": errors.get(name),
            }
            for layer in layers
            for name in layer.outputs
        ],
    }


def _program(imported, deviations):
    """The whole model, with every layer's result among its outputs."""
    program = prediction.simulation(imported, {})
    graph = program.graph
    for name, steps in (dict.fromkeys(deviations.floors, -0.5) | deviations.offsets).items():
        if (fixed := imported.fixed.get(imported.network.producers[name])) is None:
            continue  # on the Arm
        step = 1 / fixed.output.scale
        place, node = next((k, n) for k, n in enumerate(graph.node) if n.output[0] == f"{name}/quantized")
        graph.initializer.append(numpy_helper.from_array(np.float32(steps * step), f"{name}/by"))
        straying = helper.make_node("Add", [node.input[0], f"{name}/by"], [f"{name}/strayed"])
        node.input[0] = straying.output[0]
        graph.node.insert(place, straying)
    inner = {name for layer in imported.fixed for name in layer.outputs} - set(imported.network.outputs)
    graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(inner)))
    return program
