"""What `optimize` reads and where it writes. Sources stay as they are, and results arrive whole."""

from dataclasses import replace
from pathlib import Path

from edgekit.graph.pytorch import is_pytorch
from edgekit.optimize import files
from edgekit.report.results.optimize import OptimizeResult
from edgekit.staging import staged_file
from edgekit.workflows.optimizing import Steps, optimize_model
from edgekit.workflows.origin import Origin


def optimize_file(origin: Origin, steps: Steps, destination: Path) -> OptimizeResult:
    onnx_file = origin.model if isinstance(origin.model, Path) and not is_pytorch(origin.model) else None
    sources = files.files_of(onnx_file) if onnx_file else set()
    keep = [*origin.files, *sources, *filter(None, [steps.data])]
    with staged_file(destination, files.side_file(destination), keep) as path:
        model, notes = origin.load(steps.shape, read_onnx=files.load)
        size = sum(file.stat().st_size for file in sources) or files.weight_bytes(model)
        done = optimize_model(model, origin.name, size, steps, path)
    models = (replace(done, output=destination),)
    return OptimizeResult(output=destination, models=models, copied=(), notes=tuple(notes))
