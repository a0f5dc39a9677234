"""The compile options. Unknown keys are ignored; a rejected value raises ValueError."""

from .deviations import requested
from .releases import RELEASES

ADVANCED = "advanced_options:"
BIAS_CLIPPING = 64
SWITCHES = {  # name: (flag, default)
    "activation_clipping": (1, 1),
    "weight_clipping": (2, 1),
    "bias_calibration": (4, 1),
    "channel_wise_quantization": (8, 0),
    "bias_clipping": (BIAS_CLIPPING, 0),
}


class Options:
    def __init__(self, given, sdk):
        def number(key, default, allowed):
            value = int(str(given.get(key, default)))
            if value not in allowed:
                raise ValueError(f"unsupported {key} {value}")
            return value

        def names(key):
            return {item.replace(" ", "") for item in str(given.get(key, "")).split(",") if item}

        self.release = RELEASES[sdk]
        self.bits = number("tensor_bits", 8, (8, 16, 32))
        self.max_subgraphs = number("max_num_subgraphs", 16, range(17))
        self.frames = number(ADVANCED + "calibration_frames", 20, range(1, 2**31))
        self.iterations = number(ADVANCED + "calibration_iterations", 50, range(2**31))
        self.power_of_two = number(ADVANCED + "quantization_scale_type", 0, (0, 1)) == 1
        self.converts_inputs = number(ADVANCED + "add_data_convert_ops", 0, range(4)) in (1, 3)
        chosen = sum(
            flag * number(ADVANCED + key, default, (0, 1)) for key, (flag, default) in SWITCHES.items()
        )
        self.flags = {0: 64, 1: 7, 2: 132, 9: chosen}[number("accuracy_level", 1, (0, 1, 2, 9))]
        self.bias_clipping = bool(self.flags & BIAS_CLIPPING)
        self.network_name = given.get(ADVANCED + "network_name", "")
        self.denied_types = names("deny_list") | names("deny_list:layer_type") | {*requested().refused}
        self.denied_names = names("deny_list:layer_name")
        self.allowed_names = names("allow_list:layer_name")
        if self.allowed_names and (self.denied_types or self.denied_names):
            raise ValueError("an allow list and a deny list cannot be used together")
        self.wide_outputs = names(ADVANCED + "output_feature_16bit_names_list")
        self.wide_weights = names(ADVANCED + "params_16bit_names_list")
