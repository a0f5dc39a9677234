"""Small seeded float graphs of the layers that TIDL runs, and frames for them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS = (
    *("conv", "conv", "conv", "depthwise", "shared_conv", "conv_transpose", "batch_norm", "relu", "relu6"),
    *("prelu", "leaky_relu", "add", "mul", "concat", "max_pool", "average_pool", "resize", "pad"),
    *("slice", "split"),
)
TABLES = ("silu", "sigmoid", "squeeze_excite")


def random_graph(seed, *, pins=False, tables=False, arm=False, image=False, layers=LAYERS):
    """`pins` ends some layers in a power-of-two Clip, `arm` puts a node that TIDL lacks in the middle,
    and `image` gives the graph a single input of three channels."""
    graph = _Builder(np.random.default_rng(seed), pins)
    inputs = [f"x{index}" for index in range(1 if image else graph.pick(1, 1, 2))]
    size = graph.pick(8, 12, 16), graph.pick(8, 12, 16)
    for name in inputs:
        graph.shapes[name] = (1, 3 if image else graph.pick(2, 3, 4), *size)
    stems = [graph.conv(name) for name in inputs]
    tensors, count = list(stems), graph.pick(3, 5, 8)
    for step in range(count):
        source = tensors[-1] if graph.chance(0.75) else graph.pick(*tensors)
        graph.earlier = tensors
        if arm and step == count // 2:
            tensors.append(graph.conv(graph.node("Softsign", [source])))
        else:
            kinds = TABLES if tables and graph.chance(0.3) else layers
            tensors.append(getattr(graph, graph.pick(*kinds))(source))
    if graph.chance(0.3):
        graph.classifier(tensors[-1])
    return graph.finish(inputs)


def random_frames(model, count, seed):
    rng = np.random.default_rng(seed)
    shapes = {v.name: [dim.dim_value for dim in v.type.tensor_type.shape.dim] for v in model.graph.input}
    return [
        {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()} for _ in range(count)
    ]


class _Builder:
    """Each layer's method takes a tensor's name and returns that of its result."""

    def __init__(self, rng, pins):
        self.rng, self.pins = rng, pins
        self.nodes, self.constants, self.shapes, self.earlier = [], [], {}, []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def constant(self, values, dtype=np.float32):
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, shape, fan_in):
        return self.constant(self.rng.normal(0, self.rng.uniform(0.7, 1.6) / fan_in**0.5, shape))

    def bias(self, channels):
        return [self.constant(self.rng.normal(0, self.pick(0.02, 0.3), channels))] * self.chance(0.8)

    def node(self, op, inputs, shape=None, results=1, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        outputs = [f"{name}_{index}" for index in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        self.shapes.update(dict.fromkeys(outputs, shape or self.shapes[inputs[0]]))
        return outputs[-1]

    def finish(self, inputs):
        def described(names):
            return [helper.make_tensor_value_info(n, TensorProto.FLOAT, self.shapes[n]) for n in names]

        read = {name for node in self.nodes for name in node.input}
        outputs = [name for node in self.nodes for name in node.output if name not in read]
        if self.chance(0.2):
            outputs.append(self.pick(*sorted(read.intersection(self.earlier))))
        graph = helper.make_graph(self.nodes, "random", described(inputs), described(outputs), self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)

    def activated(self, x):
        if self.chance(0.4):
            x = self.pick(self.relu, self.relu, self.relu6)(x)
        if self.pins and self.chance(0.7):
            top = self.pick(2, 4, 8)
            x = self.node("Clip", [x, self.constant(self.pick(0, -top)), self.constant(top)])
        return x

    def windowed(self, op, inputs, channels, kernel, stride, pad, dilation=1, **attributes):
        reach = dilation * (kernel - 1) + 1
        size = [(side + 2 * pad - reach) // stride + 1 for side in self.shapes[inputs[0]][2:]]
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        if dilation > 1:
            window["dilations"] = [dilation] * 2
        return self.node(op, inputs, (1, channels, *size), **window, **attributes)

    def stride(self, x):
        return self.pick(1, 1, 2) if min(self.shapes[x][2:]) >= 6 else 1

    def convolved(self, x, channels, kernel, stride=1, dilation=1, group=1):
        fan = self.shapes[x][1] // group
        inputs = [x, self.weights((channels, fan, kernel, kernel), fan * kernel**2), *self.bias(channels)]
        pad = dilation * (kernel // 2)
        return self.windowed("Conv", inputs, channels, kernel, stride, pad, dilation, group=group)

    def conv(self, x):
        stride, kernel = self.stride(x), self.pick(1, 3, 3, 5)
        dilation = self.pick(1, 1, 2) if stride == 1 and kernel == 3 else 1
        group = self.pick(1, 1, 2) if self.shapes[x][1] % 2 == 0 and self.shapes[x][1] > 2 else 1
        x = self.convolved(x, self.pick(4, 6, 8), kernel, stride, dilation, group)
        return self.batch_norm(x) if self.chance(0.2) else self.activated(x)

    def depthwise(self, x):
        channels = self.shapes[x][1]
        return self.activated(self.convolved(x, channels, 3, self.stride(x), group=channels))

    def shared_conv(self, x):
        channels = self.shapes[x][1]
        parameters = [self.weights((channels, channels, 3, 3), 9 * channels), *self.bias(channels)]
        for _ in range(2):
            x = self.activated(self.windowed("Conv", [x, *parameters], channels, 3, 1, 1))
        return x

    def conv_transpose(self, x):
        _, fan, height, width = self.shapes[x]
        if max(height, width) > 16:
            return self.conv(x)
        kernel, channels = self.pick(2, 4), self.pick(4, 6)
        inputs = [x, self.weights((fan, channels, kernel, kernel), fan * kernel**2 / 4), *self.bias(channels)]
        window = {"kernel_shape": [kernel] * 2, "strides": [2, 2], "pads": [kernel // 2 - 1] * 4}
        shape = 1, channels, 2 * height, 2 * width
        return self.activated(self.node("ConvTranspose", inputs, shape, **window))

    def batch_norm(self, x):
        ranges = (0.5, 1.5), (-0.3, 0.3), (-0.3, 0.3), (0.5, 1.5)
        parameters = [self.constant(self.rng.uniform(*ends, self.shapes[x][1])) for ends in ranges]
        return self.activated(self.node("BatchNormalization", [x, *parameters]))

    def relu(self, x):
        return self.node("Relu", [x])

    def relu6(self, x):
        return self.node("Clip", [x, self.constant(0), self.constant(6)])

    def prelu(self, x):
        return self.node("PRelu", [x, self.constant(self.rng.uniform(-0.1, 0.5, (self.shapes[x][1], 1, 1)))])

    def leaky_relu(self, x):
        return self.node("LeakyRelu", [x], alpha=self.pick(0.01, 0.1, 0.125, 0.2))

    def partner(self, x):
        alike = [name for name in self.earlier if name != x and self.shapes[name] == self.shapes[x]]
        if alike and self.chance(0.7):
            return self.pick(*alike)
        return self.activated(self.convolved(x, self.shapes[x][1], 3))

    def add(self, x):
        return self.activated(self.node("Add", [x, self.partner(x)]))

    def mul(self, x):
        return self.activated(self.node("Mul", [x, self.partner(x)]))

    def concat(self, x):
        shape, axis = list(self.shapes[x]), self.pick(1, 1, 1, 2, 3)
        shape[axis] *= 2
        return self.activated(self.node("Concat", [x, self.partner(x)], tuple(shape), axis=axis))

    def pool(self, op, x, **attributes):
        stride = self.stride(x)
        kernel = self.pick(2, 3) if stride == 2 else 3
        return self.windowed(op, [x], self.shapes[x][1], kernel, stride, kernel - 2, **attributes)

    def max_pool(self, x):
        return self.pool("MaxPool", x)

    def average_pool(self, x):
        return self.pool("AveragePool", x, count_include_pad=1)

    def global_pool(self, x):
        while np.prod(self.shapes[x][2:]) > 1024:
            x = self.windowed("MaxPool", [x], self.shapes[x][1], 2, 2, 0)
        return self.node("GlobalAveragePool", [x], (*self.shapes[x][:2], 1, 1))

    def resize(self, x):
        _, channels, height, width = self.shapes[x]
        if max(height, width) > 16:
            return self.max_pool(x)
        factor = self.pick(2, 4) if max(height, width) <= 8 else 2
        nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        inputs = [x, "", self.constant([1, 1, factor, factor])]
        shape = 1, channels, height * factor, width * factor
        return self.node("Resize", inputs, shape, **self.pick(nearest, {"mode": "linear"}))

    def pad(self, x):
        _, channels, height, width = self.shapes[x]
        top, left, right = self.pick(1, 2), self.pick(0, 1), self.pick(0, 2)
        pads = self.constant([0, 0, top, left, 0, 0, 1, right], np.int64)
        return self.node("Pad", [x, pads], (1, channels, height + top + 1, width + left + right))

    def slice(self, x):
        shape, axis = list(self.shapes[x]), self.pick(1, 2, 3)
        if shape[axis] < 4:
            return self.conv(x)
        limits = [self.constant([value], np.int64) for value in (1, shape[axis] - 1, axis)]
        shape[axis] -= 2
        return self.node("Slice", [x, *limits], tuple(shape))

    def split(self, x):
        _, channels, *size = self.shapes[x]
        if channels < 4 or channels % 2:
            return self.conv(x)
        halves = self.constant([channels // 2] * 2, np.int64)
        return self.node("Split", [x, halves], (1, channels // 2, *size), results=2, axis=1)

    def classifier(self, x):
        if self.chance(0.6) or np.prod(self.shapes[x]) > 512:
            x = self.global_pool(x)
        fan, turned = int(np.prod(self.shapes[x])), self.pick(0, 1)
        weights = self.weights((5, fan) if turned else (fan, 5), fan)
        inputs = [self.node("Flatten", [x], (1, fan)), weights, *self.bias(5)]
        if len(inputs) == 2 and not turned:
            return self.node("MatMul", inputs, (1, 5))
        return self.node("Gemm", inputs, (1, 5), transB=turned)

    def sigmoid(self, x):
        return self.node("Sigmoid", [x])

    def silu(self, x):
        return self.node("Mul", [x, self.sigmoid(x)])

    def squeeze_excite(self, x):
        squeezed = self.relu(self.convolved(self.global_pool(x), 4, 1))
        return self.node("Mul", [x, self.sigmoid(self.convolved(squeezed, self.shapes[x][1], 1))])
