"""One ONNX or PyTorch model through `optimize`. Its files stay as they are, and the result arrives whole."""

from dataclasses import replace
from pathlib import Path

from edgekit.errors import InputError
from edgekit.graph.pytorch import is_pytorch
from edgekit.optimize import files
from edgekit.report.results.optimize import OptimizeResult
from edgekit.staging import staged_file
from edgekit.workflows.optimize.steps import Steps, optimize_model
from edgekit.workflows.origin import Origin


def optimize_file(origin: Origin, steps: Steps, destination: Path) -> OptimizeResult:
    if destination.suffix.lower() != ".onnx":
        raise InputError(
            f"One model becomes one file, and {destination} does not end in .onnx.", "Give -o OUT.onnx."
        )
    onnx_file = origin.model if isinstance(origin.model, Path) and not is_pytorch(origin.model) else None
    sources = files.files_of(onnx_file) if onnx_file else set()
    keep = [*origin.files, *sources, *filter(None, [steps.data])]
    with staged_file(destination, files.side_file(destination), keep) as path:
        model, notes = origin.load(steps.shape, read_onnx=files.load, opset=steps.opset)
        size = sum(file.stat().st_size for file in sources) or files.weight_bytes(model)
        done = optimize_model(model, origin.name, size, steps, path)
    models = (replace(done, output=destination),)
    return OptimizeResult(output=destination, models=models, copied=(), notes=tuple(notes))
