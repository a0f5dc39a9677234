"""Making a model take the camera's uint8 pixels."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edgekit.bundle import PixelAdapter
from edgekit.graph.affine import batch_norm
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attribute, name_of, only_consumer, op_of


def take_pixels(model: ir.Model, adapters: Mapping[str, PixelAdapter]) -> None:
    """Put a Cast and the normalisation behind each adapted input.

    The mean stays a layer of its own. Folded into a convolution it would be wrong at padded
    borders, and would make a bias far larger than the chip's accumulator can be given.
    """
    editor = Editor(model)
    for value in model.graph.inputs:
        if (adapter := adapters.get(name_of(value))) is None:
            continue
        first, uses = only_consumer(value), tuple(value.uses())
        value.type = ir.TensorType(ir.DataType.UINT8)
        normal = editor.at(model.graph[0]).add("Cast", value, to=int(ir.DataType.FLOAT))
        gain = 1 / np.array(adapter.std)
        offset = -gain * adapter.mean
        if (gain != 1).any() or offset.any():
            channels_last = adapter.channel_axis != 1
            if channels_last:
                normal = editor.add("Transpose", normal, perm=[0, 3, 1, 2])
            normal = batch_norm(editor, normal, gain, offset)
            if (
                channels_last
                and first
                and op_of(first) == "Transpose"
                and attribute(first, "perm") == [0, 3, 1, 2]
            ):
                editor.replace(first.outputs[0], normal)
            elif channels_last:
                normal = editor.add("Transpose", normal, perm=[0, 2, 3, 1])
        for node, index in uses:
            node.replace_input_with(index, normal)
    editor.sweep()
