"""Every rewrite, in the order in which they are tried."""

from edgekit.rewrite import convolutions, elementwise, pools, resizes, signals, slices
from edgekit.rewrite.site import Rule

RULES = (
    Rule("dead-branch", "Drops a branch that is multiplied by 0.", ("Add",), elementwise.dead_branch),
    Rule(
        "idle",
        "Drops a pool, Resize, Pad or Slice that changes nothing.",
        ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Resize", "Pad", "Slice"),
        elementwise.idle,
    ),
    Rule(
        "one-row",
        "1-D convolutions and pools, and the layers between them, run on an image of one row.",
        (*signals.WINDOWS, *signals.POINTWISE),
        signals.as_one_row,
    ),
    Rule(
        "space-to-depth",
        "SpaceToDepth, or YOLO's Focus of strided slices, becomes a convolution or joins the next one.",
        ("Conv", "Concat", "SpaceToDepth"),
        slices.space_to_depth,
        readers_first=True,
    ),
    Rule(
        "strided-slice",
        "Other slices with steps, or along several axes, become plain slices and pools.",
        ("Slice",),
        slices.strided_slice,
        readers_first=True,
    ),
    Rule("split", "A Split that TIDL refuses becomes slices.", ("Split",), slices.split_as_slices),
    Rule("concat", "A Concat of too many tensors joins them in steps.", ("Concat",), slices.concat_in_steps),
    Rule(
        "pad-into-conv",
        "A Pad with zeros joins the convolution after it.",
        ("Conv",),
        convolutions.pad_into_conv,
    ),
    Rule(
        "conv",
        "An unsupported kernel is padded with zeros, regrouped or summed from tiles; a large stride "
        "turns blocks of pixels into channels, or runs denser and is thinned; odd padding is evened out.",
        ("Conv",),
        convolutions.supported_conv,
    ),
    Rule(
        "conv-transpose",
        "An unsupported ConvTranspose gets a 4x4 kernel, or becomes a convolution and DepthToSpace.",
        ("ConvTranspose",),
        convolutions.supported_conv_transpose,
    ),
    Rule("max-pool", "A large max pool becomes a chain of small ones.", ("MaxPool",), pools.max_pool),
    Rule(
        "average-pool",
        "A large or padded average pool becomes a chain of small ones, or a depthwise convolution.",
        ("AveragePool",),
        pools.average_pool,
    ),
    Rule(
        "global-pool",
        "A global max pool, or a global average past the size limit, becomes a chain of small pools.",
        ("GlobalAveragePool", "GlobalMaxPool"),
        pools.global_pool,
    ),
    Rule(
        "reduce",
        "A spatial ReduceMean or ReduceMax becomes pooling.",
        ("ReduceMean", "ReduceMax"),
        pools.reduction_as_pool,
    ),
    Rule(
        "gemm",
        "MatMul with stored weights, and the Add after it, become a Gemm, or a 1x1 convolution if there "
        "are several rows; alpha and beta join the weights.",
        ("Add", "MatMul", "Gemm"),
        convolutions.as_gemm,
        readers_first=True,
    ),
    Rule(
        "gelu", "Gelu becomes x * sigmoid(1.702 x).", ("Mul",), elementwise.approximate_gelu, is_exact=False
    ),
    Rule(
        "by-constant",
        "Sub and Div by a scalar or per-channel constant become BatchNormalization, which always gets "
        "four axes.",
        ("Sub", "Div", "Add", "Mul", "BatchNormalization"),
        elementwise.by_constant,
    ),
    Rule("additions", "Sum, and Sub of two tensors, become Add.", ("Sum", "Sub"), elementwise.as_additions),
    Rule(
        "resize",
        "A nearest Resize gets TIDL's equivalent mode, in steps of at most 4; so does a Resize of one pixel.",
        ("Resize",),
        resizes.exact_resize,
    ),
    Rule(
        "softmax",
        "Softmax on another axis runs between two transposes.",
        ("Softmax",),
        elementwise.softmax_on_last_axis,
    ),
    Rule(
        "hard-swish",
        "HardSwish is expanded for SDKs that lack it.",
        ("HardSwish",),
        elementwise.expanded_hard_swish,
    ),
    Rule(
        "reshape",
        "Squeeze becomes Reshape, as do a Transpose that moves no value, a Flatten after a Reshape or "
        "Transpose and, for SDKs that lack it, Unsqueeze.",
        ("Squeeze", "Unsqueeze", "Transpose", "Flatten"),
        elementwise.as_reshape,
    ),
    Rule(
        "early-activation",
        "A Relu or Clip moves before pools and reshapes, where it merges into its convolution.",
        ("Relu", "Clip"),
        elementwise.early_activation,
    ),
    Rule(
        "resize-mode",
        "Resize with aligned corners, cubic weights or a linear factor above 4 gets TIDL's nearest "
        "equivalent.",
        ("Resize",),
        resizes.approximate_resize,
        is_exact=False,
    ),
)
