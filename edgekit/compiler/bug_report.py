"""One file that tells edgekit's authors how a prediction failed, without the user's weights or frames."""

import json
import platform
import zipfile
from dataclasses import asdict, dataclass
from typing import Any

from edgekit.bundle import ARTIFACTS, BUG_REPORT, LOGS, Manifest
from edgekit.compiler.emulator_check import Emulation
from edgekit.graph.nodes import name_of
from edgekit.report import to_json
from edgekit.tidl.artifacts.logs import PARAMETER_LOG
from edgekit.tidl.offload.plan import Plan

_README = """TI's tools did not do what edgekit predicted. Attach this archive to a bug report.

It holds no weights and no frames. It does hold your model's structure (names, operators, shapes and
scales), your settings, and TI's logs, which show paths and the range of each layer.

report.json    versions, options, the planned and the real offload, the layers, and their differences
logs/          what TI's compiler and emulator wrote; of paramDebug.csv, only the columns of errors
artifacts/     TIDL's text files on the offload
"""
_ERROR_COLUMNS = 3  # later ones quote single weights


@dataclass(frozen=True)
class _Report:
    platform: str
    manifest: Manifest
    real_subgraphs: list[list[str]]
    layers: list[dict[str, Any]]
    output_differences: list[dict[str, Any]]
    layer_differences: list[dict[str, Any]]


def write_bug_report(manifest: Manifest, real: Plan, emulation: Emulation) -> None:
    folder, network = emulation.bundle.path, emulation.imported.network
    report = _Report(
        platform=f"{platform.platform()}, Python {platform.python_version()}",
        manifest=manifest,
        real_subgraphs=[list(map(name_of, group)) for group in real.subgraphs],
        layers=[
            {
                "tensor": layer.output,
                "user_tensor": emulation.names.of(layer.output),
                "operators": [node.op_type for node in layer.nodes],
                "inputs": layer.inputs,
                "shape": network.shape(layer.output),
                "format": asdict(fixed.output),
                "accumulator_scale": fixed.accumulator,
            }
            for layer, fixed in emulation.imported.fixed.items()
        ],
        output_differences=list(map(asdict, emulation.outputs)),
        layer_differences=list(map(asdict, emulation.layers)),
    )
    with zipfile.ZipFile(folder / BUG_REPORT, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README.txt", _README)
        archive.writestr("report.json", json.dumps(json.loads(to_json(report)), indent=1))
        if emulation.log:
            archive.writestr(f"{LOGS}/emulator.log", emulation.log)
        for pattern in (f"{LOGS}/*.log", f"{LOGS}/*.txt", f"{ARTIFACTS}/*.txt"):
            for path in sorted(folder.glob(pattern)):
                archive.write(path, path.relative_to(folder).as_posix())
        for path in sorted(folder.glob(f"{LOGS}/*{PARAMETER_LOG}")):
            rows = (line.split(b",")[:_ERROR_COLUMNS] for line in path.read_bytes().splitlines())
            archive.writestr(f"{LOGS}/{path.name}", b"".join(b",".join(row) + b"\n" for row in rows))
