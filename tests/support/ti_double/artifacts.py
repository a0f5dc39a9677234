"""TI's files. Headers and sizes look real; the body of net.bin is the double's own."""

import json
import struct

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


def net_bin(net, program, options, release, planned):
    """`program` is the whole model in ONNX, which the first subgraph's file carries."""
    body = json.dumps(net).encode() + b"\n" + program
    start = release.overhead - PLAN
    head = bytearray(start)
    fields = {
        0: release.net_version,
        8: len(net["layers"]) + len(net["outputs"]),
        12: int(options.get("tensor_bits", 8)) // 8,
        32: 3 if options.get("advanced_options:quantization_scale_type") == "1" else 2,
        64: start + len(body) if planned else 0,
        HEADER: start,
    }
    for offset, value in fields.items():
        struct.pack_into("<i", head, offset, value)
    return bytes(head) + body + bytes(PLAN)


def read_net_bin(data):
    [start] = struct.unpack_from("<i", data, HEADER)
    net, _, program = data[start:-PLAN].partition(b"\n")
    return json.loads(net), program


def io_bin(net, size):
    data = bytearray(size)
    struct.pack_into("<2i", data, 0, len(net["inputs"]), len(net["outputs"]))
    for names, (*integers, scale, label) in zip(
        (net["inputs"], net["outputs"]), IO_LAYOUTS[size], strict=True
    ):
        for place, name in enumerate(names):
            sizes = [*reversed(net["shapes"][name]), 1, 1, 1, 1][:4]
            for offset, value in zip(integers, [*sizes, IO_TYPES[net["types"][name]]], strict=True):
                struct.pack_into("<i", data, offset + 4 * place, value)
            struct.pack_into("<f", data, scale + 4 * place, 1)
            struct.pack_into("511s", data, label + 512 * place, name.encode())
    return bytes(data)


def allowed_nodes(nets):
    return _lines([len(nets), *(number for net in nets for number in (len(net["nodes"]), *net["nodes"]))])


def metadata(node_count, nets):
    lines = [f"numGraphNodes={node_count}"]
    for number, net in enumerate(nets):
        fields = {
            "subGraphName": net["name"],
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


def param_debug(net):
    """Only the layer and the largest error are filled in."""
    errors = ((index, layer and layer["error"]) for index, (_, layer) in enumerate(listed_layers(net)))
    rows = (f"{index},0,{error:f},{'0,' * 7}1" for index, error in errors if error is not None)
    return _lines(["LayerId , meanDifference, maxDifference, " + "unused, " * 7 + "Scale", *rows])


def ranges(nets):
    def block(label, kind, extremes=(0, 255)):
        name = json.dumps(label, ensure_ascii=False)
        ends = "min: {} max: {}".format(*extremes)
        return f'layers {{ layer_name: {name} layer_type: "TIDL_{kind}Layer" outputs {{ {ends} }} }}'

    blocks = []
    for net in nets:
        blocks += [block(name, "Data") for name in net["inputs"]]
        for layer in net["layers"]:
            blocks.append(
                block(layer["label"], "DataConvert" if layer["converts"] else "BatchNorm", layer["extremes"])
            )
        blocks += [block(name, kind) for kind in ("DataConvert", "Data") for name in net["outputs"]]
    return _lines([f"num_layers: {len(blocks)}", *blocks])


def _lines(items):
    return "".join(f"{item}\n" for item in items)
