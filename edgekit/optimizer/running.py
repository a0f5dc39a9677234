"""Running a model of any size, and comparing its results with the original's."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.frontend.onnx_file import MAX_BYTES
from edgekit.graph.nodes import op_of
from edgekit.graph.session import Session, largest_change
from edgekit.optimizer import files
from edgekit.tensors import Feed

_RANDOM = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
}


def session_of(model: ir.Model, library: str | None = None) -> Session:
    """Runs each node as written, on the CPU. Every new session draws the same random numbers."""
    if unseeded(model):
        model = model.clone()
        for seed, node in enumerate(unseeded(model)):
            node.attributes.add(ir.AttrFloat32("seed", float(seed)))
    if files.weight_bytes(model) <= MAX_BYTES:
        return Session(files.whole(model), frugal=True, library=library)
    path = Path(tempfile.mkdtemp(prefix="edgekit-"), "model.onnx")
    try:
        files.save(model, path)
        session = Session(path, frugal=True, library=library)
    except BaseException:
        shutil.rmtree(path.parent, ignore_errors=True)
        raise
    weakref.finalize(session, shutil.rmtree, path.parent, ignore_errors=True)  # it maps the side file
    return session


def unseeded(model: ir.Model) -> list[ir.Node]:
    return [n for n in model.graph.all_nodes() if op_of(n) in _RANDOM and "seed" not in n.attributes]


@dataclass(frozen=True)
class Reference:
    """Frames, and what a model must give for them."""

    frames: Sequence[Feed]
    results: Sequence[Feed]

    @classmethod
    def of(cls, model: ir.Model, frames: Sequence[Feed], *, guessed: bool = False) -> "Reference":
        """Frames of `guessed` sizes and values are dropped if the model refuses them."""
        session = session_of(model)
        if not guessed:
            return cls(frames, [session.run(frame) for frame in frames])
        taken, results, refusals = [], [], []
        for frame in frames:
            try:
                results.append(session.run(frame))
                taken.append(frame)
            except InputError as error:
                refusals.append(error.cause)
        if not results:
            raise InputError(
                f"The model takes none of the random inputs. {refusals[0]}",
                "Give the inputs' sizes with --shape NAME=1,3,H,W, or real inputs with --data.",
            )
        # A refused frame may have used up random numbers.
        return cls.of(model, taken) if refusals and unseeded(model) else cls(taken, results)

    def change(self, session: Session) -> tuple[float, str]:
        """The relative RMS change of the output that changed most on any frame, and its name."""
        pairs = zip(self.frames, self.results, strict=True)
        return max(largest_change([wanted], [session.run(frame)]) for frame, wanted in pairs)
