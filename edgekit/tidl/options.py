"""The provider options that edgekit compiles with."""

from collections.abc import Collection, Mapping

from edgekit.recipe import Method
from edgekit.tidl.arithmetic import Mode

DENY_LIST = "deny_list:layer_name"
DENIED_TYPES = "deny_list"
WIDE_OUTPUTS = "advanced_options:output_feature_16bit_names_list"
WIDE_WEIGHTS = "advanced_options:params_16bit_names_list"
FRAMES = "advanced_options:calibration_frames"
META_ARCH_TYPE = "object_detection:meta_arch_type"
PROTOTXT = "object_detection:meta_layers_names_list"
BIAS_CLIPPING = "advanced_options:bias_clipping"
RANGES = "advanced_options:quant_params_proto_path"
SCALE_TYPE = "advanced_options:quantization_scale_type"
CONVERSIONS = "advanced_options:add_data_convert_ops"

_ALWAYS = {
    "advanced_options:softmax16BitScaleUpdate": "1",  # otherwise 16 bits hold only 254 steps per class
    "advanced_options:pre_batchnorm_fold": "0",  # a folded mean is wrong at padded borders
}
_BY_METHOD = {
    "static": {
        "accuracy_level": "9",
        SCALE_TYPE: "1",  # powers of two
        "advanced_options:activation_clipping": "0",
        "advanced_options:weight_clipping": "0",
        "advanced_options:bias_calibration": "0",
        "advanced_options:channel_wise_quantization": "0",
        BIAS_CLIPPING: "1",  # without it, TIDL moves scales and doubles a pinned Mul
        "advanced_options:calibration_iterations": "1",
    },
    "tidl": {"accuracy_level": "1", SCALE_TYPE: "0", "advanced_options:calibration_iterations": "5"},
}


def compile_options(
    method: Method,
    bits: int,
    frames: int,
    lists: Mapping[str, Collection[str]],
    *,
    converts_inputs: bool = True,
) -> dict[str, str]:
    named = {key: ",".join(names) for key, names in lists.items() if names}
    chosen = {"tensor_bits": str(bits), FRAMES: str(frames), CONVERSIONS: "3" if converts_inputs else "2"}
    return {**_ALWAYS, **_BY_METHOD[method], **chosen, **named}


def names_in(options: Mapping[str, str], key: str) -> list[str]:
    return [name for name in options.get(key, "").replace(" ", "").split(",") if name]


def mode_of(options: Mapping[str, str]) -> Mode:
    level = options.get("accuracy_level", "1")
    return Mode(
        caps_weights=options.get(BIAS_CLIPPING, "0") == "0" if level == "9" else level != "0",
        free_scales=options.get(SCALE_TYPE, "0") == "0",
        converts_inputs=options.get(CONVERSIONS, "0") in ("1", "3"),
    )
