"""The last stage of `compile`: edgekit's predictions, held against what TI's tools did."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from edgekit.bundle import ARTIFACTS, LOGS, Bundle, Check
from edgekit.compiler.bug_report import write_bug_report
from edgekit.compiler.emulator_check import Emulation
from edgekit.compiler.forecast import Predicted
from edgekit.compiler.preparation import Prepared
from edgekit.graph.nodes import name_of, reads
from edgekit.tidl.artifacts.logs import before_crop, read_parameter_errors
from edgekit.tidl.artifacts.readers import (
    ALLOWED_NODES,
    METADATA,
    Boundary,
    Metadata,
    read_allowed_nodes,
    read_metadata,
)
from edgekit.tidl.layers import UserNames
from edgekit.tidl.offload.plan import Plan
from edgekit.tidl.simulate import prediction
from edgekit.toolchain import Toolchain

_AGAINST_THE_PLAN = "TIDL left it there, against the plan"
_PRINTED = 1e-6  # paramDebug.csv has six decimals


def confirm(
    folder: Path,
    tools: Toolchain,
    source: ir.Model,
    prepared: Prepared,
    predicted: Predicted,
    plan: Plan,
    min_offload: float,
) -> tuple[tuple[Check, ...], Plan]:
    """Note each check in a verified bundle's manifest, and return them with the real offload.

    `source` is the user's own model, whose names the messages use.
    """
    bundle = Bundle.open(folder)
    manifest, imported = bundle.manifest, predicted.imported
    metadata = read_metadata(folder / ARTIFACTS / METADATA)
    allowed = read_allowed_nodes(folder / ARTIFACTS / ALLOWED_NODES)
    tensors = (*source.graph.inputs, *(value for node in source.graph for value in node.outputs))
    names = UserNames(imported.network, set(map(name_of, tensors)))

    real = real_offload(imported.network.model, plan, allowed, metadata)
    checks = [check_offload(manifest.subgraphs, real)]
    if min_offload:
        checks.append(check_share(real, min_offload))
    if manifest.method == "static":
        errors = prediction.parameter_errors(imported)
        checks.append(check_parameters(folder / LOGS, metadata, errors, names))
    emulation = Emulation(bundle, imported, metadata, names)
    checks.append(emulation.check(tools, predicted.check_frames))

    manifest = replace(manifest, checks=tuple(checks), offload=prepared.offload(real))
    manifest.write(folder)
    if any(check.code for check in checks):
        write_bug_report(manifest, real, emulation)
    return manifest.checks, real


def real_offload(model: ir.Model, plan: Plan, allowed: Sequence[Sequence[int]], metadata: Metadata) -> Plan:
    """The partition that the artifacts hold.

    allowedNode.txt numbers the nodes as TI's runtime holds them, which need not be the file's order.
    So the tensors at each subgraph's ends say which nodes it has, unless the two files' counts disagree.
    """
    nodes = list(model.graph)
    groups = [_inside(nodes, boundary) for boundary in metadata.subgraphs]
    if metadata.total_nodes == len(nodes) and list(map(len, groups)) != list(map(len, allowed)):
        groups = [[nodes[index] for index in group if 0 <= index < len(nodes)] for group in allowed]
    offloaded, reasons = {node for group in groups for node in group}, plan.denied
    left = (node for node in nodes if node not in offloaded)
    return Plan(groups, {node: reasons.get(name_of(node), _AGAINST_THE_PLAN) for node in left})


def _inside(nodes: list[ir.Node], boundary: Boundary) -> list[ir.Node]:
    needed, found = set(boundary.outputs), []
    for node in reversed(nodes):
        if needed.intersection(map(name_of, node.outputs)):
            found.append(node)
            needed |= set(map(name_of, reads(node))) - set(boundary.inputs)
    return found[::-1]


def check_offload(planned: Sequence[Sequence[str]], real: Plan) -> Check:
    groups = [list(map(name_of, group)) for group in real.subgraphs]
    wanted, taken = ([name for group in side for name in group] for side in (planned, groups))
    share = f"{len(taken)} of {len(taken) + len(real.on_arm)} nodes in {len(groups)} subgraph(s)"
    if set(map(frozenset, groups)) == set(map(frozenset, planned)):
        return Check("offload", "confirmed", f"TIDL offloaded the planned {share}.")
    moves = {
        "Left on the Arm": [name for name in wanted if name not in taken],
        "Offloaded as well": [name for name in taken if name not in wanted],
    }
    if not any(moves.values()):
        regrouped = (group for group in groups if set(group) not in map(set, planned))
        moves = {"Grouped otherwise, starting at": [group[0] for group in regrouped if group]}
    told = " ".join(f"{how}: {_some(names)}." for how, names in moves.items() if names)
    message = f"TIDL offloaded {share}, and the plan had {len(wanted)} in {len(planned)}. {told}"
    return Check("offload", "failed", message, "offload-differs")


def check_share(real: Plan, least: float) -> Check:
    done = f"The accelerator does {real.share:.1%} of the work"
    if real.share >= least:
        return Check("min-offload", "confirmed", f"{done}, and the minimum is {least:.1%}.")
    return Check("min-offload", "failed", f"{done}, below the minimum of {least:.1%}.", "offload-too-low")


def check_parameters(
    logs: Path, metadata: Metadata, predicted: Mapping[str, float], names: UserNames
) -> Check:
    """`predicted` has, for each layer with parameters, the most that rounding should move one."""
    errors, gaps = dict[str, float](), []
    for boundary in metadata.subgraphs:
        try:
            for name, error in read_parameter_errors(logs, boundary.name).items():
                errors[names.network.before_reshapes(name if name in predicted else before_crop(name))] = (
                    error
                )
        except ValueError as gap:
            gaps.append(str(gap))
    excess = [name for name, error in errors.items() if not error <= predicted.get(name, 0.0) + _PRINTED]
    if excess:
        first = excess[0]
        more = f" Also in: {_some(map(names.of, excess[1:]))}." if excess[1:] else ""
        message = (
            f"TIDL moved parameters of layer {names.describe(first)} by up to {errors[first]:g}, "
            f"where edgekit predicted {predicted.get(first, 0.0):g}.{more}"
        )
        return Check("parameters", "failed", message, "parameters-changed", names.of(first))
    if not gaps and (unlisted := [names.of(name) for name in predicted if name not in errors]):
        gaps.append(f"paramDebug.csv has no row for {_some(unlisted)}")
    if gaps:
        return Check("parameters", "unchecked", f"TIDL may have changed parameters: {gaps[0]}.")
    moved = sum(error > 0 for error in errors.values())
    but = f", but for the predicted rounding in {moved}" if moved else ""
    return Check("parameters", "confirmed", f"TIDL kept the parameters of {len(errors)} layer(s){but}.")


def _some(names: Iterable[str], most: int = 8) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
