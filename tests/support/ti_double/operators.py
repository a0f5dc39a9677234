"""Which nodes the double offloads: those within TIDL's limits whose arithmetic it implements."""

from onnx import TensorProto

from .graph import attributes

SINCE = {"HardSwish": (10, 1), "Unsqueeze": (11, 0)}
UNLIMITED = {
    *("Relu", "PRelu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "BatchNormalization"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace"),
}


def is_offloaded(graph, node, options):
    name = node.name or node.output[0]
    if name in options.denied_names or node.op_type in options.denied_types:
        return False
    if options.allowed_names and name not in options.allowed_names:
        return False
    variables = graph.variables(node)
    shapes = [graph.shape(tensor) for tensor in (*variables, *node.output)]
    if not variables or any(shape is None or len(shape) > 6 for shape in shapes):
        return False
    if node.op_type == "Cast":
        types = graph.element_type(variables[0]), attributes(node)["to"]
        maker = next((other for other in graph.nodes if variables[0] in other.output), None)
        if maker is not None and maker.op_type == "ArgMax":
            is_mask = node.output[0] in graph.outputs and types[1] == TensorProto.UINT8
            return is_mask and is_offloaded(graph, maker, options)
        return variables[0] in graph.inputs and types == (TensorProto.UINT8, TensorProto.FLOAT)
    if any(graph.element_type(tensor) != TensorProto.FLOAT for tensor in variables):
        return False
    if node.op_type not in ("Add", "Mul", "Concat") and variables != node.input[:1]:
        return False
    release = options.release.number
    return release >= SINCE.get(node.op_type, (0, 0)) and _within_limits(graph, node, release)


def _within_limits(graph, node, release):
    given = attributes(node)
    shape, result = graph.shape(graph.variables(node)[0]), graph.shape(node.output[0])
    rank = len(shape)
    strides = given.get("strides", [1, 1])
    match node.op_type:
        case "Conv":
            return rank == 4 and _convolution(graph.argument(node, 1).shape, given, release)
        case "ConvTranspose":
            sizes = (2, 3, 4) if release > (11, 0) else (2, 4) if release > (9, 2) else (2, 4, 8)
            return (
                graph.argument(node, 1).shape[2:] in [(size, size) for size in sizes]
                and strides == [2, 2]
                and given.get("dilations", [1, 1]) == [1, 1]
                and (release > (11, 0) or given.get("group", 1) == 1)
            )
        case "MaxPool" | "AveragePool":
            window = given["kernel_shape"]
            return (
                window in ([1, 1], [2, 2], [3, 3])
                and strides in ([1, 1], [2, 2])
                and (window, strides) != ([2, 2], [1, 1])
                and given.get("dilations", [1, 1]) == [1, 1]
                and len(node.output) == 1
            )
        case "GlobalAveragePool":
            return rank == 4 and shape[2] * shape[3] <= 1024
        case "Add" | "Mul":
            constants = [graph.constants[name] for name in node.input if name in graph.constants]
            return all(shape == result and _per_channel(constant, rank) for constant in constants)
        case "Gemm" | "MatMul":
            bias = graph.argument(node, 2)
            return (
                graph.argument(node, 1).ndim == 2
                and (given.get("transA", 0), given.get("alpha", 1), given.get("beta", 1)) == (0, 1, 1)
                and (bias is None or bias.size == bias.shape[-1] == result[-1])
            )
        case "Clip":
            return graph.argument(node, 1, "min", -1) <= 0 < graph.argument(node, 2, "max", 1)
        case "Concat":
            return graph.variables(node) == node.input[:] and given["axis"] % rank >= rank - 3
        case "Slice" | "Split":
            steps = graph.argument(node, 4, default=[])
            return rank == 4 and shape[0] == 1 and all(step == 1 for step in steps)
        case "Pad":
            return (
                given.get("mode", "constant") == "constant"
                and graph.argument(node, 2, "value", 0) == 0
                and shape[:-2] == result[:-2]
            )
        case "Resize":
            return rank == 4 and _upscale(shape, result, given)
        case "Softmax":
            return given.get("axis", -1) % rank >= rank - (2 if release > (10, 0) else 1)
        case "ArgMax":
            return rank == 4 and given.get("axis", 0) % rank == 1 and given.get("keepdims", 1) == 1
    return node.op_type in UNLIMITED


def _per_channel(constant, rank):
    shape = (1,) * (rank - constant.ndim) + constant.shape
    return constant.size == 1 or (rank > 1 and constant.size == shape[1])


def _convolution(weight_shape, given, release):
    kernel, group = weight_shape[2:], given.get("group", 1)
    stride, other_stride = given.get("strides", [1, 1])
    old = release <= (9, 2)
    if stride != other_stride or (old and stride > 1 and given.get("dilations", [1, 1]) != [1, 1]):
        return False
    if group > 1 and weight_shape[:2] == (group, 1):
        squares = [(3, 3), (5, 5), (7, 7)]
        return kernel in {1: [(1, 1), (1, 3), *squares], 2: squares[:1] if old else squares}.get(stride, [])
    if stride == 2:
        return max(kernel) <= 7 and not (old and any(size % 2 == 0 for size in kernel))
    return stride != 4 or kernel == (11, 11)


def _upscale(shape, result, given):
    factor = result[2] // shape[2]
    if result != [*shape[:2], shape[2] * factor, shape[3] * factor] or factor.bit_count() != 1:
        return False
    grid = given.get("coordinate_transformation_mode", "half_pixel")
    if given.get("mode", "nearest") == "nearest":
        return (grid, given.get("nearest_mode")) in (
            ("asymmetric", "floor"),
            ("half_pixel", "round_prefer_ceil"),
        )
    return given["mode"] == "linear" and grid == "half_pixel"
