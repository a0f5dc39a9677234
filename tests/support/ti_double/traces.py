"""TIDL's list of layers, and the traces that it writes of them from debug_level 3."""

from pathlib import Path

import numpy as np

from .deviations import requested


def listed_layers(net):
    """Each layer's label, and the layer unless it is a float end. Its place is its index and data id."""
    return [
        *((name, None) for name in net["inputs"]),
        *((layer["label"], layer) for layer in net["layers"]),
        *((name, None) for name in net["outputs"]),
    ]


def write_traces(net, tensors, options, release):
    level, deviations = int(options.get("debug_level", 0)), requested()
    if level not in (3, 4, 5) or "*" in deviations.untraced:
        return
    base = None if deviations.fixed_trace_base else options.get("advanced_options:trace_base_name")
    base = (base or "/tmp/tidl_trace") + (f"_{net['name']}_" if release >= (9, 1) else "")
    for data_id, (_, layer) in enumerate(listed_layers(net)):
        if layer is None or layer["tensor"] in deviations.untraced:
            continue
        values = tensors[layer["tensor"]]
        *outer, height, width = (1,) * (6 - values.ndim) + values.shape
        if release >= (9, 1):
            sizes = "{:04}_{:04}_{:05}_{:05}".format(*outer)
        else:
            sizes = f"{np.prod(outer[:3]):05}_{outer[3]:05}"
        stem = f"{base}{data_id:04}_{sizes}_{width:05}x{height:05}"
        Path(f"{stem}.y").write_bytes((values * layer["scale"]).astype(layer["dtype"]).tobytes())
        if level > 3:
            Path(f"{stem}_float.bin").write_bytes(values.astype(np.float32).tobytes())
