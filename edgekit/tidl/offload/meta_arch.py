"""TI's meta architectures: TIDL drops all that follows a detector's heads, and decodes them itself."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from edgekit.bundle import PROTOTXT
from edgekit.errors import InputError
from edgekit.frontend.ends import end_at
from edgekit.graph.nodes import ancestors, computed_tensors, data, name_of, op_of, shape_of
from edgekit.targets import Sdk
from edgekit.tidl import options as keys
from edgekit.tidl import prototxt
from edgekit.tidl.offload.placement import place
from edgekit.tidl.offload.plan import Plan, partition

_BLOCKS = {
    3: "caffe_ssd",
    4: "tidl_yolo",
    5: "tidl_retinanet",
    6: "tidl_yolo",
    7: "tidl_3dod",
    8: "tidl_yolo",
}
_TYPES = "3 (SSD), 4 (YOLOv3), 5 (RetinaNet), 6 (YOLOv5, v7, X), 7 (PointPillars) or 8 (YOLOv8)"
_TYPE_OF_CODE = {"CODE_TYPE_YOLO_V5": 6, "CODE_TYPE_YOLO_X": 6, "CODE_TYPE_YOLO_V8": 8}
_HEAD_FIELDS = ("input", "box_input", "class_input", "dir_input")
_APPROXIMATE = "TIDL decodes it by the prototxt, sim.onnx by the model's own nodes; no tolerance is promised"


@dataclass(frozen=True)
class MetaArch:
    type: int
    text: str  # of the prototxt
    heads: tuple[str, ...]

    @property
    def options(self) -> dict[str, str]:
        return {"model_type": "OD", keys.META_ARCH_TYPE: str(self.type), keys.PROTOTXT: PROTOTXT}

    def decoded(self, model: ir.Model) -> list[ir.Value]:
        """The outputs that depend on a head."""
        tensors = computed_tensors(model)
        heads = {tensors[name].producer() for name in self.heads}
        return [value for value in model.graph.outputs if not heads.isdisjoint(ancestors([value]))]

    def backbone_ends(self, model: ir.Model) -> list[ir.Value]:
        tensors, decoded = computed_tensors(model), self.decoded(model)
        others = [value for value in model.graph.outputs if value not in decoded and value.producer()]
        return [*(tensors[name] for name in self.heads), *others]

    def tail(self, model: ir.Model) -> list[ir.Node]:
        """The nodes that TIDL's detection layer stands for."""
        backbone = ancestors(self.backbone_ends(model))
        return [node for node in model.graph if node not in backbone]

    def place(self, model: ir.Model, sdk: Sdk, requested: Mapping[ir.Node, str]) -> dict[str, str]:
        """The nodes not to quantize. The tail is among them, so that the heads keep their units."""
        tail = self.tail(model)
        for node in (node for node in tail if node in requested):
            raise InputError(
                f"--keep-on-arm names {node.op_type} {node.name}, which the prototxt hands to TIDL.",
                "Leave out one of the two.",
            )
        backbone, reasons = model.clone(), {name_of(node): why for node, why in requested.items()}
        end_at(backbone, map(name_of, self.backbone_ends(model)))
        denied = place(backbone, sdk, {n: reasons[name_of(n)] for n in backbone.graph if n.name in reasons})
        for head in backbone.graph.outputs[: len(self.heads)]:
            if (last := head.producer()) is not None and (reason := denied.get(name_of(last))):
                raise InputError(
                    f"The prototxt's head {head.name!r} would be computed on the Arm ({reason}).",
                    f"Name the raw heads: {', '.join(candidate_heads(model))}.",
                )
        return denied | dict.fromkeys(map(name_of, tail), "decoded by TIDL")

    def offload(self, model: ir.Model, sdk: Sdk, plan: Plan) -> Plan:
        """`plan` as TIDL makes it: it accepts every node of the tail that is not denied."""
        tail = set(self.tail(model))
        accepted = tail.union(*plan.subgraphs)
        on_arm = {node: reason for node, reason in plan.on_arm.items() if node not in tail}
        return Plan(partition(model.graph, accepted, sdk), on_arm)

    def simulated(self, model: ir.Model, options: Mapping[str, str]) -> dict[str, str]:
        """The options under which the import model leaves the tail in float."""
        names = [*keys.names_in(options, keys.DENY_LIST), *map(name_of, self.tail(model))]
        return {**options, keys.DENY_LIST: ",".join(names)}

    def approximations(self, model: ir.Model) -> dict[str, str]:
        return dict.fromkeys(map(name_of, self.decoded(model)), _APPROXIMATE)


def read_meta_arch(kind: int | None, path: Path | None, model: ir.Model) -> MetaArch | None:
    """Read the prototxt, and check it against the type and the graph."""
    if kind is None and path is None:
        return None
    if kind is None or path is None:
        raise InputError("--meta-arch-type and --prototxt go together.", f"Give both. The type is {_TYPES}.")
    if kind not in _BLOCKS:
        raise InputError(f"TIDL has no meta architecture {kind} for ONNX models.", f"Choose {_TYPES}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        message = prototxt.parse(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path of --prototxt.") from error
    except ValueError as error:
        raise InputError(
            f"{path} is not a prototxt: {str(error)[:200]}", "Mend it, and save it as UTF-8 text."
        ) from error
    block = _block_for(kind, message, path)
    meta = MetaArch(kind, text, tuple(dict.fromkeys(block.everywhere(*_HEAD_FIELDS))))
    _check_heads(meta, model, path)
    _check_ends(block, model, path)
    _check_tail(meta, model, path)
    return meta


def candidate_heads(model: ir.Model) -> list[str]:
    """The results of the last convolutions, and of each Concat that joins nothing else."""
    layers = [node for node in model.graph if _is_layer(node)]
    earlier = ancestors(map(data, layers))
    last = [node.outputs[0] for node in layers if node not in earlier]
    joined = [n.outputs[0] for n in model.graph if op_of(n) == "Concat" and set(n.inputs) <= set(last)]
    return list(map(name_of, (*joined, *last)))


def _is_layer(node: ir.Node) -> bool:
    """A convolution, unless it only takes the expectation of a Softmax, as box decoders do."""
    if op_of(node) not in ("Conv", "ConvTranspose"):
        return False
    source = data(node).producer()
    while source is not None and op_of(source) in ("Transpose", "Reshape"):
        source = data(source).producer()
    return op_of(source) != "Softmax"


def _block_for(kind: int, message: prototxt.Message, path: Path) -> prototxt.Message:
    blocks = [(name, block) for name, block in message.blocks if name in _BLOCKS.values()]
    if len(blocks) != 1:
        raise InputError(
            f"{path} describes {len(blocks)} detectors that edgekit knows.",
            f"For type {kind}, it needs one {_BLOCKS[kind]} block.",
        )
    name, block = blocks[0]
    fitting = [_TYPE_OF_CODE[code] for code in block.everywhere("code_type") if code in _TYPE_OF_CODE]
    fitting = fitting or [number for number, wanted in _BLOCKS.items() if wanted == name]
    if kind not in fitting or name != _BLOCKS[kind]:
        raise InputError(
            f"--meta-arch-type {kind} does not fit the {name} block of {path}.",
            f"Use type {' or '.join(map(str, fitting))}, or another prototxt.",
        )
    if len(block.values["box_input"]) != len(block.values["class_input"]):
        raise InputError(f"{path} has unlike numbers of box_input and class_input.", "Name them in pairs.")
    return block


def _check_heads(meta: MetaArch, model: ir.Model, path: Path) -> None:
    known = {name_of(node.outputs[0]) for node in model.graph}  # TIDL looks at first outputs only
    missing = [name for name in meta.heads if name not in known]
    if missing or not meta.heads:
        candidates = candidate_heads(model) or difflib.get_close_matches("".join(missing[:1]), known, 5, 0)
        named = f"{', '.join(map(repr, missing))}, which no node gives first" if missing else "no head"
        raise InputError(f"{path} names {named}.", f"Candidate head tensors: {', '.join(candidates)}.")


def _check_ends(block: prototxt.Message, model: ir.Model, path: Path) -> None:
    outputs, named = list(map(name_of, model.graph.outputs)), block.values["output"]
    if sorted(named) != sorted(outputs):
        raise InputError(
            f"{path} names the outputs {named}, and the model has {outputs}.",
            "Give each of the model's outputs one `output` line.",
        )
    size, shape = (*block.values["in_height"], *block.values["in_width"]), shape_of(model.graph.inputs[0])
    sizes = tuple(map(str, shape))
    is_image = len(shape) == 4 and len(model.graph.inputs) == 1
    if is_image and len(size) == 2 and size not in (sizes[2:], sizes[1:3]):
        raise InputError(
            f"{path} has in_height {size[0]} and in_width {size[1]}, and the model takes {list(shape)}.",
            "Make them agree, or TIDL would misplace every box.",
        )


def _check_tail(meta: MetaArch, model: ir.Model, path: Path) -> None:
    for head in (name_of(value) for value in model.graph.outputs if value.name in meta.heads):
        raise InputError(
            f"The head {head!r} is an output of the model, so there is no decoding for TIDL to replace.",
            "Export the model with its decoding and NMS, or leave out --prototxt.",
        )
    for node in filter(_is_layer, meta.tail(model)):
        raise InputError(
            f"With the heads in {path}, TIDL would drop the convolution that gives {node.outputs[0].name!r}.",
            f"Name every head. Candidate head tensors: {', '.join(candidate_heads(model))}.",
        )


def decoding_warnings(meta: MetaArch, model: ir.Model) -> Iterator[str]:
    yield (
        "TIDL will decode the heads by the prototxt, and sim.onnx runs the model's own nodes there: "
        "the simulated error is approximate."
    )
    if not any(op_of(node) in ("NonMaxSuppression", "TopK") for node in meta.tail(model)):
        yield (
            "The model has no NMS, and TIDL adds one: the board's outputs will not have the shapes of "
            "float.onnx, so eval cannot compare them."
        )
