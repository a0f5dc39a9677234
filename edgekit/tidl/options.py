"""TIDL's provider options: edgekit's own, and the user's, which TIDL ignores if it does not know them."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from edgekit.errors import InputError
from edgekit.recipe import Method
from edgekit.targets import Sdk
from edgekit.tidl.simulate.arithmetic import Mode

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
MOST_NODES = "advanced_options:max_num_subgraph_nodes"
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
_ADVANCED, _DETECTION = "advanced_options:", "object_detection:"
_FIRMWARE = f"{_ADVANCED}c7x_firmware_version"
_PARTIAL_INIT = f"{_ADVANCED}partial_init_during_compile"
_MERGED = (WIDE_OUTPUTS, WIDE_WEIGHTS)
_OWNED = {
    "tidl_tools_path": "Name the tools with --toolchain.",
    "artifacts_folder": "Name the bundle with -o; the artifacts go into it.",
    "tensor_bits": "Use --bits.",
    FRAMES: "Leave it out: TIDL writes nothing unless it equals the number of frames that it is given.",
    DENY_LIST: "Use --keep-on-arm.",
    META_ARCH_TYPE: "Use --meta-arch-type.",
    PROTOTXT: "Use --prototxt.",
    f"{_ADVANCED}log_file_name": "Leave it out: edgekit reads the log for failures, and keeps it.",
    f"{_ADVANCED}prequantized_model": "Leave it out: edgekit takes a quantized model as it is.",
    f"{_ADVANCED}quant_params_proto_path": "Leave it out: edgekit writes that file, to pin every range.",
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


def _named(prefix: str, names: str) -> set[str]:
    return {prefix + name for name in names.split()}


# sim.onnx follows these, or they leave the results alone.
_HARMLESS = {
    *("debug_level", "ti_internal_nc_flag", BIAS_CLIPPING, _FIRMWARE, *_MERGED),
    *_named(_ADVANCED, "network_name temp_buffer_dir inference_mode num_cores model_group_id"),
    *_named(_ADVANCED, "high_resolution_optimization packetize_mode"),
}


_UNSIMULATED = {
    *_named("", "accuracy_level max_num_subgraphs model_type bias_calibration_factor"),
    *_named("", "deny_list deny_list:layer_type allow_list:layer_name"),
    *_named(_ADVANCED, "activation_clipping weight_clipping bias_calibration channel_wise_quantization"),
    *_named(_ADVANCED, "calibration_iterations quantization_scale_type add_data_convert_ops"),
    *_named(_ADVANCED, "pre_batchnorm_fold mixed_precision_factor"),
    *_named(_ADVANCED, "max_num_subgraph_nodes enable_custom_layers enable_tfr_optimization"),
    *_named(_ADVANCED, "softmax16BitScaleUpdate use16BitForTopK copy_tensor_quant_spec"),
    *_named(_DETECTION, "confidence_threshold nms_type nms_threshold top_k keep_top_k"),
}


_KNOWN = {*_HARMLESS, *_UNSIMULATED, _PARTIAL_INIT}


_SINCE = {
    "deny_list:layer_type": (8, 5),
    "allow_list:layer_name": (8, 6),
    **dict.fromkeys(_named(_ADVANCED, "inference_mode num_cores"), (9, 0)),
    **dict.fromkeys(_named(_ADVANCED, "network_name c7x_firmware_version"), (9, 2)),
    **dict.fromkeys(_named(_ADVANCED, "temp_buffer_dir max_num_subgraph_nodes"), (11, 0)),
}


@dataclass(frozen=True)
class UserOptions:
    values: dict[str, str]
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, given: Mapping[str, object], sdk: Sdk) -> "UserOptions":
        values, warnings = {_FIRMWARE: sdk.firmware} if sdk.firmware else {}, list(sdk.warnings)
        for key, value in given.items():
            if key in _OWNED:
                raise InputError(f"edgekit must set the TIDL option {key} itself.", _OWNED[key])
            if (since := _SINCE.get(key, sdk.release)) > sdk.release:
                warnings.append(
                    "TIDL option {} came with SDK {}.{}, so it is not sent to {}.".format(
                        key, *since, sdk.name
                    )
                )
                continue
            if key not in _KNOWN:
                warnings.append(f"TIDL option {key} is unknown, and TIDL may ignore it silently.{_hint(key)}")
            values[key] = _as_text(key, value)
        if values.get(_PARTIAL_INIT, "0") != "0":
            warnings.append(
                f"With TIDL option {_PARTIAL_INIT}, TI's emulator cannot run the artifacts, so the check "
                "on it will fail. Confirm the model without the option first, then `edgekit accept` this one."
            )
        return cls(values, tuple(warnings))

    def over(self, ours: Mapping[str, str]) -> dict[str, str]:
        """edgekit's options with the user's on top. Lists of 16-bit layers add up."""
        both = [key for key in _MERGED if key in ours and key in self.values]
        lists = {key: dict.fromkeys(names_in(ours, key) + names_in(self.values, key)) for key in both}
        return {**ours, **self.values, **{key: ",".join(names) for key, names in lists.items()}}

    def unsimulated(self, ours: Mapping[str, str]) -> str | None:
        """Why the chip may now differ from sim.onnx, if it may."""
        changed = [f"{k}={v}" for k, v in self.values.items() if k in _UNSIMULATED and v != ours.get(k)]
        if not changed:
            return None
        return f"The simulator does not follow TIDL option {', '.join(changed)}; no tolerance is promised"


def _hint(key: str) -> str:
    candidates = sorted({*_KNOWN, *_OWNED})
    unprefixed = [known for known in candidates if known.partition(":")[2] == key]
    close = unprefixed or difflib.get_close_matches(key, candidates, 1, cutoff=0.85)
    return f" Did you mean {close[0]}?" if close else ""


def _as_text(key: str, value: object) -> str:
    """TIDL parses text, in which `true` would read as 0."""
    if isinstance(value, list | tuple):
        return ",".join(_as_text(key, item) for item in value)
    if not isinstance(value, str | int | float):
        raise InputError(f"TIDL option {key} is {value!r}.", "Make it text, a number, true, false or a list.")
    return {"true": "1", "false": "0"}.get(str(value).lower(), str(value))
