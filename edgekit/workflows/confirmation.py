"""The last stage of `compile`: edgekit's predictions, held against what TI's tools did."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from edgekit.bundle import ARTIFACTS, LOGS, Bundle, Check
from edgekit.evaluate.emulation import Emulation
from edgekit.graph.nodes import name_of
from edgekit.report.bug_report import write_bug_report
from edgekit.report.results.offload import offload_of
from edgekit.runtime.toolchain import Toolchain
from edgekit.tidl import artifacts, outcome, prediction
from edgekit.tidl.importer import Imported
from edgekit.tidl.naming import UserNames
from edgekit.tidl.plan import Plan


def confirm(
    folder: Path, tools: Toolchain, source: ir.Model, imported: Imported, plan: Plan, min_offload: float
) -> tuple[tuple[Check, ...], Plan]:
    """Note each check in a verified bundle's manifest, and return them with the real offload.

    `source` is the user's own model, whose names the messages use.
    """
    bundle = Bundle.open(folder)
    manifest = bundle.manifest
    metadata = artifacts.read_metadata(folder / ARTIFACTS / artifacts.METADATA)
    allowed = artifacts.read_allowed_nodes(folder / ARTIFACTS / artifacts.ALLOWED_NODES)
    tensors = (*source.graph.inputs, *(value for node in source.graph for value in node.outputs))
    names = UserNames(imported.network, set(map(name_of, tensors)))

    real = outcome.real_offload(imported.network.model, plan, allowed, metadata)
    checks = [outcome.check_offload(manifest.subgraphs, real)]
    if min_offload:
        checks.append(outcome.check_share(real, min_offload))
    if manifest.method == "static":
        predicted = prediction.parameter_errors(imported)
        checks.append(outcome.check_parameters(folder / LOGS, metadata, predicted, names))
    emulation = Emulation(bundle, imported, metadata, names)
    checks.append(emulation.check(tools))

    manifest = replace(manifest, checks=tuple(checks), offload=offload_of(real))
    manifest.write(folder)
    if any(check.code for check in checks):
        write_bug_report(manifest, real, emulation)
    return manifest.checks, real
