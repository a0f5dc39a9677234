"""Measure the accuracy, wall time and peak memory of edgekit and other quantizers."""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TextIO

from comparison import accuracy, peers, report, stopwatch
from comparison.cases import Case, load_cases
from comparison.report import Row

from edgekit.errors import EdgekitError

PACKAGES = {
    "edgekit": "edgekit",
    "onnxruntime": "onnxruntime",
    "nncf": "nncf",
    "aimet": "aimet-onnx",
    "quark": "amd-quark",
}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def installed(pythons: dict[str, str]) -> dict[str, str]:
    """The version of each tool that its interpreter has."""
    versions = {}
    for tool, python in pythons.items():
        ask = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"
        answer = subprocess.run([python, "-c", ask, PACKAGES[tool]], capture_output=True, text=True)
        if answer.returncode and tool != "edgekit":  # a checkout on the path has no metadata
            say(f"Skipped {tool}: {PACKAGES[tool]} is not installed. See --python {tool}=PATH.")
        else:
            versions[tool] = answer.stdout.strip() or "from source"
    return versions


def settings(case: Case) -> dict[str, str]:
    """Each setting to measure, and whether its format fits the chip."""
    ours = ["edgekit int8"] + ([f"edgekit --max-16bit {case.max_16bit:g}"] if case.max_16bit else [])
    return dict.fromkeys(ours, "yes") | {name: fits for name, (fits, _) in peers.SETTINGS.items()}


def invocation(case: Case, setting: str, frames: Path, folder: Path) -> tuple[list[object], Path]:
    """The interpreter's arguments, and the model that they write."""
    if setting in peers.SETTINGS:
        output = folder / "quantized.onnx"
        return [peers.__file__, setting, case.model, frames / "arrays", output], output
    recipe = [
        f"{key} = {json.dumps(value)}" for key, value in asdict(case.preprocess).items() if value is not None
    ]
    (folder / "edgekit.toml").write_text("\n".join(["[preprocess]", *recipe]))
    flags = ["--calib", frames / "calib", "-o", folder / "bundle", "--toolchain", "none"]
    flags += ["--max-16bit", 0 if setting == "edgekit int8" else case.max_16bit]
    return ["-m", "edgekit", "compile", case.model, *flags], folder / "bundle" / "sim.onnx"


def folder_of(row: Row, work: Path) -> Path:
    return work / re.sub(r"\W+", "-", f"{row.case} {row.setting} {row.times}")


def attempt(row: Row, work: Path, step: Callable[[TextIO], dict[str, float]]) -> Row:
    """`row` with the figures of `step`. One tool's fault must not cost the other rows."""
    log = folder_of(row, work).with_suffix(".log")
    with log.open("a") as stream:
        try:
            return replace(row, **step(stream))
        except Exception as error:
            print(repr(error), file=stream)
            say(f"  failed: see {log}")
            return replace(row, failed=True)


def measure(row: Row, case: Case, python: str, frames: Path, work: Path) -> tuple[Row, Path]:
    folder = folder_of(row, work)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    arguments, candidate = invocation(case, row.setting, frames, folder)
    command = [sys.executable, stopwatch.__file__, python, *map(str, arguments)]
    timed = attempt(
        row, work, lambda log: json.loads(subprocess.check_output(command, stderr=log, cwd=folder))
    )
    return timed, candidate


def score(row: Row, case: Case, candidate: Path, work: Path) -> Row:
    if row.times == 1 and not row.failed:
        row = attempt(row, work, lambda log: accuracy.of(case, candidate))
    shutil.rmtree(folder_of(row, work))
    return row


def digest(case: Case) -> str:
    return hashlib.sha256(repr(case).encode() + case.model.read_bytes()).hexdigest()[:16]


def run(options: argparse.Namespace) -> list[Row]:
    """Measure the rows that are due, and return every row that is up to date."""
    cases, work, times = load_cases(options.cases), options.work.resolve(), options.frames_times
    work.mkdir(parents=True, exist_ok=True)
    store = work / "results.json"
    saved = [Row(**fields) for fields in json.loads(store.read_text())] if store.exists() else []
    rows = {(row.case, row.setting, row.times): row for row in saved}
    pythons = dict.fromkeys(PACKAGES, sys.executable) | dict(options.python)
    versions, timed = installed(pythons), []
    for name, case in cases.items():
        inputs, due = digest(case), []
        for setting, fits in settings(case).items():
            tool, old = setting.split()[0], rows.get((name, setting, times))
            if tool not in versions or (options.case and name not in options.case):
                continue
            fresh = old and not old.failed and (old.inputs, old.version) == (inputs, versions[tool])
            if setting.startswith(tuple(options.only)) if options.only else not fresh:
                row = Row(
                    case=name, setting=setting, times=times, fits=fits, version=versions[tool], inputs=inputs
                )
                due.append((row, pythons[tool]))
        with tempfile.TemporaryDirectory(dir=work) as frames:
            if due:
                case.stage(Path(frames), times)
            for row, python in due:
                say(f"{name}: {row.setting}")
                timed.append(measure(row, case, python, Path(frames), work))
    for row, candidate in timed:  # after all the timings, which thus lie close together
        say(f"Scoring {row.case}: {row.setting}")
        rows[row.case, row.setting, times] = score(row, cases[row.case], candidate, work)
        draft = store.with_suffix(".new")
        draft.write_text(json.dumps([asdict(row) for row in rows.values()], indent=1))
        draft.replace(store)
    current = [(name, setting, digest(case)) for name, case in cases.items() for setting in settings(case)]
    return [row for key in current for row in rows.values() if (row.case, row.setting, row.inputs) == key]


def interpreter(text: str) -> tuple[str, str]:
    tool, _, path = text.partition("=")
    if tool not in PACKAGES or not (found := shutil.which(path)):
        raise argparse.ArgumentTypeError(
            f"give one of {', '.join(PACKAGES)}, then = and a Python that exists"
        )
    return tool, os.path.abspath(found)  # following the link would leave a virtual environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", type=Path, help="a TOML file like benchmarks/demo.toml")
    add("--work", type=Path, required=True, help="the folder for results.json and the logs")
    add("--plot", type=Path, help="the SVG file to write")
    add("--only", action="append", metavar="PREFIX", help="measure just these quantizers, even if cached")
    add("--case", action="append", metavar="NAME", help="measure just these cases")
    add(
        "--python", action="append", default=[], type=interpreter, metavar="NAME=PATH", help="a tool's Python"
    )
    add("--frames-times", type=int, default=1, metavar="N", help="repeat the calibration frames")
    options = parser.parse_args()
    if options.frames_times < 1:
        parser.error("--frames-times must be 1 or more")
    try:
        cases = load_cases(options.cases)
        known = [setting for case in cases.values() for setting in settings(case)]
        unknown = [name for name in options.case or () if name not in cases]
        unknown += [text for text in options.only or () if not any(name.startswith(text) for name in known)]
        if unknown:
            parser.error(f"no case or quantizer matches {', '.join(unknown)}")
        rows = run(options)
    except EdgekitError as error:
        parser.error(str(error))
    print(report.table(rows))
    if options.plot and (once := [row for row in rows if row.times == 1]):
        report.plot(once, options.plot)
    return int(any(row.failed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
