"""Rules that bring a graph onto the accelerator. Each is kept only if the graph still gives its results."""

import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import image_name, is_static, name_of, op_of, shape_of, variables
from edgekit.graph.session import TOLERANCE, largest_change, results
from edgekit.progress import log
from edgekit.rewrite.rules import RULES
from edgekit.rewrite.site import Declined, Rule, Site
from edgekit.rewrite.views import View
from edgekit.targets import Sdk
from edgekit.tensors import Feed
from edgekit.tidl.offload.fusion import fusion_of
from edgekit.tidl.offload.placement import obstacle

Declines = dict[str, list[str]]  # per node: "RULE: REASON"


@dataclass(frozen=True)
class Rewrite:
    rule: str
    nodes: tuple[str, ...]
    change: float  # of the output that changed most, relative to its RMS
    is_exact: bool
    kept: bool


def rewrite_warnings(rewrites: Sequence[Rewrite]) -> Iterator[str]:
    for done in rewrites:
        if not done.kept:
            yield f"The rewrite {done.rule} changed the results, so it was undone. Please report this."
        elif not done.is_exact:
            yield f"The approximation {done.rule} alone changes an output by {done.change:.2%} of its RMS."


def choose_rules(skipped: Collection[str], approximations: Collection[str]) -> list[Rule]:
    exact, inexact = ([rule.name for rule in RULES if rule.is_exact == kind] for kind in (True, False))
    for names, known, what in (
        (skipped, ["all", *exact], "rewrite"),
        (approximations, inexact, "approximation"),
    ):
        for name in (name for name in names if name not in known):
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."
            raise InputError(f"There is no {what} {name!r}.", hint)
    wanted = {*approximations, *([] if "all" in skipped else exact)} - set(skipped)
    return [rule for rule in RULES if rule.name in wanted]


def rewrite(
    model: ir.Model, sdk: Sdk, rules: Sequence[Rule], frames: Sequence[Feed], untouched: Collection[str] = ()
) -> tuple[ir.Model, list[Rewrite], Declines]:
    """A rewritten copy. Nodes whose name or operator is in `untouched` are left as they are."""
    trial, wanted, done = model.clone(), None, []
    declined: Declines = {}
    for rule in rules:
        if not (nodes := _apply(rule, trial, sdk, untouched, declined)):
            continue
        wanted = wanted or results(model, frames)
        try:
            got = results(trial, frames)
            change = largest_change(wanted, got)[0]
        except InputError:  # onnxruntime refuses the new graph
            got, change = [], float("inf")
        kept = change <= TOLERANCE or (not rule.is_exact and change < float("inf"))
        done.append(Rewrite(rule.name, tuple(nodes), change, rule.is_exact, kept))
        log.debug(
            "Rewrite %s of %s: change %.2g, %s.", rule.name, nodes, change, "kept" if kept else "undone"
        )
        if kept:
            model, wanted = trial, got
        trial = model.clone()
    return trial, done, declined


def _apply(
    rule: Rule, model: ir.Model, sdk: Sdk, untouched: Collection[str], declined: Declines
) -> list[str]:
    """Edit `model` in place, and return the names of the nodes replaced."""
    candidates = [node for node in model.graph if op_of(node) in rule.ops and _is_open(node, untouched)]
    if not candidates:
        return []
    editor, replaced = Editor(model), []
    for node in reversed(candidates) if rule.readers_first else candidates:
        if node.graph is None or (fusion_of(node) and not rule.reads_fusions):
            continue
        site = Site(node, editor.at(node), sdk)
        editor.added.clear()
        try:
            values = _replacement(rule, site)
        except Declined as why:
            declined.setdefault(name_of(node), []).append(f"{rule.name}: {why}")
            values = []
        if values:
            for old, new in zip(node.outputs, values, strict=True):
                _name_its_image(editor, old, new)
                editor.replace(old, new)
            replaced.append(name_of(node))
        if values or editor.added:
            editor.sweep()
    return replaced


def _name_its_image(editor: Editor, old: ir.Value, new: ir.Value) -> None:
    """Later rules read the image and drop `new`, and `eval` should still find the user's tensor."""
    view = View.of(new)
    if view.puts_channels_last and view.source.producer() in editor.added and not old.is_graph_output():
        view.source.name = editor.fresh(image_name(name_of(old), shape_of(view.source)))


def _is_open(node: ir.Node, untouched: Collection[str]) -> bool:
    values = [*variables(node), *node.outputs]
    is_float = all(is_static(value) for value in values) and node.outputs[0].dtype == ir.DataType.FLOAT
    return is_float and bool(variables(node)) and node.name not in untouched and node.op_type not in untouched


def _replacement(rule: Rule, site: Site) -> list[ir.Value]:
    """It has the node's shapes, and the accelerator takes all of it."""
    if (built := rule.build(site)) is None:
        return []
    values = built if isinstance(built, list) else [built]
    if [shape_of(value) for value in values] != [shape_of(value) for value in site.node.outputs]:
        raise Declined("its replacement would have another shape")
    added, pending = set(site.editor.added), list(values) if rule.is_final else []
    for value in pending:
        if (node := value.producer()) is not None and node in added:
            if not site.accepts(value):
                why = obstacle(node, site.sdk) if is_static(value) else "its shape is not fixed"
                raise Declined(f"it would need a {node.op_type} that TIDL does not take either ({why})")
            added.remove(node)
            pending += variables(node)
    return values
