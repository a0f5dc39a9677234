"""What `compile` and `inspect` say about a model's ends."""

from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from edgekit.graph.heads import ancestors, mask_nodes
from edgekit.graph.nodes import data, name_of, op_of
from edgekit.tidl.meta_arch import MetaArch, candidate_heads, decoding_warnings
from edgekit.tidl.plan import Plan


def head_notes(source: ir.Model, model: ir.Model, meta: MetaArch | None, plan: Plan) -> Iterator[str]:
    if meta is not None:
        yield (
            f"TIDL's detection layer (meta architecture {meta.type}) replaces the {len(meta.tail(model))} "
            f"node(s) after {', '.join(meta.heads)}."
        )
        return
    has_nms = any(op_of(node) == "NonMaxSuppression" for node in plan.on_arm)
    if has_nms or any(reason.startswith("decodes") for reason in plan.on_arm.values()):
        earlier = ancestors(node.outputs[0] for nodes in plan.subgraphs for node in nodes)
        tail = [node for node in plan.on_arm if node not in earlier] or list(plan.on_arm)
        ops = ", ".join(f"{count} {op}" for op, count in Counter(n.op_type for n in tail).most_common())
        heads = candidate_heads(source)
        yield (
            f"{'Decoding and NMS stay' if has_nms else 'Decoding stays'} in float on the Arm ({ops}). "
            "To offload that for an SSD, RetinaNet or YOLO, pass --meta-arch-type N and --prototxt FILE. "
            f"Candidate heads: {', '.join(heads[:6]) or 'none found'}{', ...' if heads[6:] else '.'}"
        )


def head_warnings(model: ir.Model, meta: MetaArch | None, plan: Plan) -> Iterator[str]:
    if meta is not None:
        yield from decoding_warnings(meta, model)
    for name, node in mask_nodes(model):
        if node in plan.on_arm:
            source = data(node).producer()
            cause = source if source is not None and source in plan.on_arm else node
            yield (
                f"The ArgMax of output {name!r} cannot be offloaded, so the scores still leave the "
                f"accelerator. {cause.op_type} {name_of(cause)} is on the Arm: {plan.on_arm[cause]}."
            )
