"""Run another quantizer: `peers.py SETTING MODEL ARRAYS OUTPUT`. Its environment needs no edgekit."""

import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx

WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
Feed = dict[str, np.ndarray]


class Reader:
    """Frames read on demand, as an iterable and as onnxruntime's calibration reader."""

    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob("*.npz"))
        self.rewind()

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Feed]:
        return (dict(np.load(file)) for file in self.files)

    def rewind(self) -> None:
        self.pending = iter(self)

    def get_next(self) -> Feed | None:
        return next(self.pending, None)


def modernised(path: Path) -> onnx.ModelProto:
    """Per-channel scales need opset 13, folding needs constant weights, and exclusions need names."""
    model = onnx.load(path)
    if next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    model.ir_version = max(model.ir_version, 7)
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_at_{index}"
    return model


def prepared(model: Path, output: Path) -> Path:
    from onnxruntime.quantization import quant_pre_process

    modern, folded = output.with_name("modern.onnx"), output.with_name("folded.onnx")
    onnx.save(modernised(model), modern)
    quant_pre_process(modern, folded, skip_symbolic_shape=True)
    onnx.save(modernised(folded), folded)
    return folded


def tail(model: Path) -> list[str]:
    """The nodes from which no weighted layer is reached."""
    needed, names = set(), []
    for node in reversed(onnx.load(model).graph.node):
        if node.op_type in WEIGHTED or needed.intersection(node.output):
            needed.update(node.input)
        else:
            names.append(node.name)
    return names


def ort_defaults(model: Path, frames: Reader, output: Path) -> None:
    from onnxruntime.quantization import quantize_static

    quantize_static(model, output, frames)


def ort_tuned(
    model: Path, frames: Reader, output: Path, method: str = "MinMax", float_tail: bool = False
) -> None:
    from onnxruntime.quantization import CalibrationMethod, quantize_static

    model = prepared(model, output)
    quantize_static(
        model,
        output,
        frames,
        per_channel=True,
        calibrate_method=CalibrationMethod[method],
        nodes_to_exclude=tail(model) if float_tail else [],
    )


def nncf_quantize(
    model: Path, frames: Reader, output: Path, symmetric: bool, float_tail: bool = False
) -> None:
    import nncf
    from nncf.quantization.advanced_parameters import OverflowFix, QuantizationParameters

    model = prepared(model, output)
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=OverflowFix.DISABLE)
    if symmetric:
        advanced.weights_quantization_params = QuantizationParameters(per_channel=False)
        advanced.activations_quantization_params = QuantizationParameters(per_channel=False)
    quantized = nncf.quantize(
        onnx.load(model),
        nncf.Dataset(frames),
        subset_size=len(frames),
        preset=nncf.QuantizationPreset.PERFORMANCE if symmetric else nncf.QuantizationPreset.MIXED,
        ignored_scope=nncf.IgnoredScope(names=tail(model) if float_tail else [], validate=False),
        advanced_parameters=advanced,
    )
    onnx.save(quantized, output)


def aimet_quantize(model: Path, frames: Reader, output: Path, symmetric: bool) -> None:
    import aimet_onnx
    from aimet_onnx.cross_layer_equalization import equalize_model

    proto, options = onnx.load(prepared(model, output)), {}
    if symmetric:
        equalize_model(proto)
        defaults = {
            "ops": {"is_output_quantized": "True", "is_symmetric": "True"},
            "params": {"is_quantized": "True", "is_symmetric": "True"},
            "per_channel_quantization": "False",
            "unsigned_symmetric": "True",
        }
        rules = {
            "defaults": defaults,
            "params": {"bias": {"is_quantized": "False"}},
            "op_type": {},
            "supergroups": [{"op_list": [op, "Relu"]} for op in ("Conv", "Gemm", "Add")],
            "model_input": {"is_input_quantized": "True"},
            "model_output": {},
        }
        config = output.with_name("aimet.json")
        config.write_text(json.dumps(rules))
        options["config_file"] = str(config)
    sim = aimet_onnx.QuantizationSimModel(proto, **options)
    if not symmetric:
        aimet_onnx.apply_seq_mse(sim, list(frames))
    sim.compute_encodings(frames)
    onnx.save(sim.to_onnx_qdq(), output)


def quark_quantize(model: Path, frames: Reader, output: Path, preset: str) -> None:
    from quark.onnx import ModelQuantizer
    from quark.onnx.quantization.config import Config, get_default_config

    quantizer = ModelQuantizer(Config(global_quant_config=get_default_config(preset)))
    quantizer.quantize_model(str(prepared(model, output)), str(output), frames)


# By tool and setting: whether its format fits the chip, and how to run it.
SETTINGS = {
    "onnxruntime defaults": ("no: zero points", ort_defaults),
    "onnxruntime per channel": ("no: per channel", ort_tuned),
    "onnxruntime per channel, float tail": ("no: per channel", partial(ort_tuned, float_tail=True)),
    "onnxruntime percentile, float tail": (
        "no: per channel",
        partial(ort_tuned, method="Percentile", float_tail=True),
    ),
    "nncf per channel, float tail": (
        "no: per channel",
        partial(nncf_quantize, symmetric=False, float_tail=True),
    ),
    "nncf per tensor, symmetric": ("partly: float bias", partial(nncf_quantize, symmetric=True)),
    "aimet sequential MSE": ("no: zero points", partial(aimet_quantize, symmetric=False)),
    "aimet equalised, symmetric": ("partly: wide bias", partial(aimet_quantize, symmetric=True)),
    "quark INT8_CNN_ACCURATE": ("no: zero points", partial(quark_quantize, preset="INT8_CNN_ACCURATE")),
    "quark XINT8": ("nearly: no TIDL import rules", partial(quark_quantize, preset="XINT8")),
}

if __name__ == "__main__":
    os.environ["NNCF_CI"] = "1"  # turns off NNCF's telemetry
    setting, source, arrays, target = sys.argv[1:]
    SETTINGS[setting][1](Path(source), Reader(Path(arrays)), Path(target))
