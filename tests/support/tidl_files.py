"""Small bundles and synthetic TIDL files, written by hand."""

import struct

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.bundle import Manifest
from edgekit.bundle.atomic import hash_files
from edgekit.tensors import TensorSpec

SHAPE = (1, 3, 4, 4)


def write_net(path, *, version=0x20251208, device=0, weight_bytes=1, plan=1000, size=4000):
    data = bytearray(size)
    struct.pack_into("<4i", data, 0, version, device, 3, weight_bytes)
    struct.pack_into("<i", data, 64, plan)
    path.write_bytes(data)


def write_tabled_net(path, parameters, *, overhead=36_000_000, weight_bytes=1):
    """Laid out as 11_02_04_00 does it: layers, memory plan, parameters, and the compiled graph."""
    plan, start = 11264, 828608
    write_net(path, weight_bytes=weight_bytes, plan=plan)
    parts = (plan, 0, parameters, start, start - plan, plan, overhead, start + parameters)
    with path.open("r+b") as file:
        file.seek(104)
        file.write(struct.pack("<" + "8x2i" * 4, *parts))
        file.truncate(start + parameters + overhead)


def write_io(path, size=378392):
    path.write_bytes(struct.pack("<2i", 1, 1).ljust(size, b"\0"))


def write_artifacts(folder, output="y"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "allowedNode.txt").write_text("1\n1\n0\n")
    (folder / "onnxrtMetaData.txt").write_text(
        f"numGraphNodes=1\n0:subGraphName=s\n0:inDataNames=x\n0:outDataNames={output}\n"
    )
    write_net(folder / "s_tidl_net.bin")
    write_io(folder / "s_tidl_io_1.bin")
    return folder


def write_model(path, constant, op="Add"):
    """y = op(x, constant)"""
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, SHAPE) for name in "xy")
    weights = [numpy_helper.from_array(np.asarray(constant, np.float32), "c")]
    graph = helper.make_graph([helper.make_node(op, ["x", "c"], ["y"])], "g", [x], [y], weights)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), path)


def write_bundle(folder, *, compiled=False, error=0.25, sdk="11.2", net_version=None, **fields):
    """A bundle whose float model returns its input, and whose simulator adds `error`."""
    for name, constant in (("float.onnx", 0), ("sim.onnx", error), ("model/model.onnx", 0)):
        write_model(folder / name, constant)
    (folder / "check").mkdir()
    frames = np.arange(2 * 48, dtype=np.float32).reshape(2, *SHAPE)
    np.savez(folder / "check/frames.npz", x=frames)
    np.savez(folder / "check/float.npz", y=frames)
    np.savez(folder / "check/scales.npz")
    (folder / "check/calibration.json").write_text("{}")
    if compiled:
        write_artifacts(folder / "artifacts")
        if net_version:
            write_net(folder / "artifacts/s_tidl_net.bin", version=net_version)
    Manifest(
        name="tiny",
        method="static",
        sdk=sdk,
        compiled=compiled,
        inputs=(TensorSpec("x", SHAPE),),
        outputs=(TensorSpec("y", SHAPE),),
        files=hash_files(folder),
        **fields,
    ).write(folder)
    return folder
