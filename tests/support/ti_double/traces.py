"""TIDL's list of layers, and the traces that it writes of them from debug_level 3."""

from pathlib import Path

import numpy as np

from .deviations import requested


def listed_layers(net):
    """Each layer's label, and its tensor unless it is a float end. Its place is its index and data id."""
    ends = {*net["inputs"], *net["outputs"]}
    inner = [name for layer in net["layers"] for name in layer["outputs"]]
    return [
        *((name, None) for name in net["inputs"]),
        *((name + "_netFormat" * (name in ends), name) for name in inner),
        *((name, None) for name in net["outputs"]),
    ]


def write_traces(net, tensors, subgraph, options, release):
    level, deviations = int(options.get("debug_level", 0)), requested()
    if level not in (3, 4, 5) or "*" in deviations.untraced:
        return
    base = None if deviations.fixed_trace_base else options.get("advanced_options:trace_base_name")
    base = (base or "/tmp/tidl_trace") + (f"_{subgraph}_" if release >= (9, 1) else "")
    for data_id, (_, name) in enumerate(listed_layers(net)):
        if name is None or name in deviations.untraced:
            continue
        values = tensors[name]
        *outer, height, width = (1,) * (6 - values.ndim) + values.shape
        if release >= (9, 1):
            sizes = "{:04}_{:04}_{:05}_{:05}".format(*outer)
        else:
            sizes = f"{np.prod(outer[:3]):05}_{outer[3]:05}"
        stem = f"{base}{data_id:04}_{sizes}_{width:05}x{height:05}"
        is_wide = values.min() < -128 or values.max() > 255
        Path(f"{stem}.y").write_bytes(values.astype(np.int16 if is_wide else np.int8).tobytes())
        if level > 3:
            Path(f"{stem}_float.bin").write_bytes((values / net["scales"][name]).astype(np.float32).tobytes())
