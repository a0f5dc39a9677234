"""TI's files. Headers and sizes look real; the body of net.bin is the double's own."""

import io
import json
import struct

import numpy as np

from .traces import listed_layers

HEADER = 128
PLAN = 4096
# By file size, for inputs and then outputs: the offsets of W, H, C, N, type, scale and name.
_OLD = (520, 648, 776, 1032, 1928, 2440, 2568), (18952, 19080, 19208, 19464, 20232, 36872, 20488)
_NEW = (536, 664, 792, 1304, 2200, 2712, 2840), (19224, 19736, 21272, 22296, 25368, 91928, 26392)
IO_LAYOUTS = {
    37256: _OLD,
    37272: [[offset + 16 for offset in side] for side in _OLD],
    93976: _NEW,
    94616: (_NEW[0], [offset + 128 for offset in _NEW[1]]),
    378392: (
        (2072, 2584, 3096, 5144, 8728, 10776, 11288),
        (77336, 79384, 85528, 89624, 101912, 368152, 106008),
    ),
}
IO_TYPES = {2: 0, 1: 6, 7: 8}  # ONNX's uint8, float and int64


def net_bin(net, steps, options, bits, planned):
    arrays = {}

    def set_aside(value):
        key = str(len(arrays))
        raw = isinstance(value, bytes)
        arrays[key] = np.frombuffer(value, np.uint8) if raw else value
        return {"$array": key, "raw": raw}

    text = json.dumps({"net": net, "steps": steps}, default=set_aside)
    body = io.BytesIO()
    np.savez(body, json=np.frombuffer(text.encode(), np.uint8), **arrays)
    start = options.release.overhead - PLAN
    end = start + body.getbuffer().nbytes
    head = bytearray(start)
    fields = {
        0: options.release.net_version,
        8: len(net["layers"]) + len(net["outputs"]),
        12: bits // 8,
        32: 3 if options.power_of_two else 2,
        36: options.flags,
        64: end if planned else 0,
        HEADER: start,
        HEADER + 4: end,
    }
    for offset, value in fields.items():
        struct.pack_into("<i", head, offset, value)
    return bytes(head) + body.getvalue() + bytes(PLAN)


def read_net_bin(data):
    """The net and, in the first subgraph's file, the steps of the whole model."""
    start, end = struct.unpack_from("<2i", data, HEADER)
    arrays = np.load(io.BytesIO(data[start:end]), allow_pickle=False)

    def restore(item):
        if "$array" not in item:
            return item
        return arrays[item["$array"]].tobytes() if item["raw"] else arrays[item["$array"]]

    content = json.loads(arrays["json"].tobytes(), object_hook=restore)
    return content["net"], content["steps"]


def io_bin(net, graph, release):
    data = bytearray(release.io_size)
    struct.pack_into("<2i", data, 0, len(net["inputs"]), len(net["outputs"]))
    for names, (*integers, scale, label) in zip(
        (net["inputs"], net["outputs"]), IO_LAYOUTS[len(data)], strict=True
    ):
        for place, name in enumerate(names):
            sizes = [*reversed(graph.shape(name)), 1, 1, 1, 1][:4]
            for offset, value in zip(integers, [*sizes, IO_TYPES[graph.element_type(name)]], strict=True):
                struct.pack_into("<i", data, offset + 4 * place, value)
            struct.pack_into("<f", data, scale + 4 * place, 1)
            struct.pack_into("511s", data, label + 512 * place, name.encode())
    return bytes(data)


def allowed_nodes(groups):
    return _lines([len(groups), *(number for group in groups for number in (len(group), *group))])


def metadata(node_count, names, nets):
    lines = [f"numGraphNodes={node_count}"]
    for number, (name, net) in enumerate(zip(names, nets, strict=True)):
        fields = {
            "subGraphName": name,
            "numInputs": len(net["inputs"]),
            "numOutputs": len(net["outputs"]),
            "inputIdx": ",".join(map(str, range(len(net["inputs"])))),
            "inDataNames": ",".join(net["inputs"]),
            "outDataNames": ",".join(net["outputs"]),
        }
        lines += [f"{number}:{key}={value}" for key, value in fields.items()]
    return _lines(lines)


def layer_info(net):
    labels = [label for label, _ in listed_layers(net)]
    lines = [f"{index} {index} {label} " for index, label in enumerate(labels)]
    return _lines([*lines, *(f"{len(labels) + k} 0 {labels[0]} " for k in range(len(net["outputs"])))])


def param_debug(net, roundings):
    """Only the layer, the largest error and the scale are filled in."""
    header = "LayerId , meanDifference, maxDifference, " + "unused, " * 7 + "Scale"
    tensors = [name for _, name in listed_layers(net)]
    indices = (tensors.index(net["layers"][item.layer]["outputs"][0]) for item in roundings)
    rows = zip(indices, roundings, strict=True)
    return _lines([header, *(f"{index},0,{item.error:f},{'0,' * 7}{item.scale:f}" for index, item in rows)])


def _lines(items):
    return "".join(f"{item}\n" for item in items)
