"""A new bundle's first run: the simulator against float, on frames that it then keeps."""

from collections.abc import Sequence
from pathlib import Path

from edgekit.bundle import CHECK_FRAMES, CHECK_RESULTS, FLOAT, Bundle, Feed, Manifest
from edgekit.data.frames import open_frames
from edgekit.data.npz import write_npz
from edgekit.errors import InputError
from edgekit.evaluate import places
from edgekit.evaluate.comparison import Comparison, compare
from edgekit.graph.session import Session
from edgekit.metrics import Difference

_SAME_MODEL_DB = 80.0  # cleaning a graph changes only the last bits


def write_check_frames(manifest: Manifest, frames: Sequence[Feed], folder: Path, most: int) -> Comparison:
    session = Session(folder / FLOAT)
    kept: list[tuple[Feed, Feed]] = []

    def reference(frame: Feed) -> Feed:
        results = session.run(frame)
        if len(kept) < most:
            kept.append((frame, results))
        return results

    with places.simulator(Bundle(folder, manifest)).running as run:
        comparison = compare(manifest, frames, reference, run)
    fixed_size = [spec.name for spec in manifest.outputs if -1 not in spec.shape]
    write_npz(folder / CHECK_FRAMES, [frame for frame, _ in kept])
    write_npz(folder / CHECK_RESULTS, [{name: results[name] for name in fixed_size} for _, results in kept])
    return comparison


def is_float_model(path: Path, bundle: Bundle) -> bool:
    """Whether an ONNX file gives the float result of the bundle's first check frame."""
    manifest = bundle.manifest
    frame = open_frames(bundle.path / CHECK_FRAMES, manifest.inputs, manifest.preprocess)[0]
    try:
        found, wanted = Session(path).run(frame), Session(bundle.path / FLOAT).run(frame)
        return all(Difference.between(wanted[name], found[name]).sqnr_db > _SAME_MODEL_DB for name in wanted)
    except (InputError, KeyError, ValueError):  # no model, or one with other tensors
        return False
