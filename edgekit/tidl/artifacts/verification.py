"""Verifies a bundle, a model from TI's zoo, or a bare folder of artifacts."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from edgekit.bundle import ARTIFACTS, FLOAT, MANIFEST, MODEL, PARAMS, SIM, Bundle, sha256
from edgekit.errors import InputError
from edgekit.tidl.artifacts import Findings, faults_of
from edgekit.tidl.artifacts.checks import Artifacts, check_artifacts, check_model

_OUR_DEVICE = {"TDA4VM", "J721E", "AM68PA", "J7", "PC"}  # "pc" tells only where a benchmark ran


def verify_folder(folder: Path, bits: int | None = None) -> tuple[Artifacts, Findings]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Name a bundle, or a folder of TIDL artifacts.")
    findings = Findings()
    if bundle := _bundle_at(folder):
        return _check_bundle(bundle, bits, findings), findings
    return _check_plain_folder(folder, bits, findings), findings


def check_hashes(bundle: Bundle, names: Iterable[str], findings: Findings) -> None:
    for name in names:
        if not bundle.holds(name):
            findings.fault("file-outside", f"{name} leads out of the bundle.")
        elif not (bundle.path / name).is_file():
            findings.fault("file-missing", f"{name} is missing from the bundle.")
        elif sha256(bundle.path / name) != bundle.manifest.files.get(name):
            findings.fault("file-changed", f"{name} does not match its hash in {MANIFEST}.")


def _bundle_at(folder: Path) -> Bundle | None:
    try:
        return Bundle.open(folder)
    except InputError:
        # Another program's manifest is no concern of ours; a bundle that has lost its own is.
        if all((folder / name).exists() for name in (FLOAT, SIM)):
            raise
        return None


def _check_bundle(bundle: Bundle, bits: int | None, findings: Findings) -> Artifacts:
    manifest, folder = bundle.manifest, bundle.path / ARTIFACTS
    check_hashes(bundle, manifest.files, findings)
    if not manifest.compiled:
        findings.fault("not-compiled", "The bundle is quantized but not compiled: it has no TIDL artifacts.")
        return Artifacts()
    _recall_checks(bundle, findings)
    found = (f"{ARTIFACTS}/{path.name}" for path in sorted(folder.glob("*.bin")) if path.name[:2] != "._")
    if added := [name for name in found if name not in manifest.files]:
        findings.fault("leftover-files", f"This compile did not write {', '.join(added)}.")
    artifacts = check_artifacts(
        folder, findings, bits=bits or manifest.bits, sdk=manifest.tools, onnx_route=True
    )
    if (bundle.path / MODEL).is_file():
        check_model(bundle.path / MODEL, artifacts, findings)
    return artifacts


def _recall_checks(bundle: Bundle, findings: Findings) -> None:
    checks = bundle.manifest.checks
    findings.notes += [f"Not checked: {check.message}" for check in checks if check.status == "unchecked"]
    if bundle.manifest.accepted:
        findings.notes += [
            f"Accepted in spite of {fault.code}: {fault.message}" for fault in faults_of(checks)
        ]
    else:
        findings.faults += faults_of(checks)


def _check_plain_folder(folder: Path, bits: int | None, findings: Findings) -> Artifacts:
    root = folder.resolve().parent if folder.resolve().name == ARTIFACTS else folder
    session = _read_session(root / PARAMS, findings)
    device = str(session.get("target_device") or "pc")
    if device.upper() not in _OUR_DEVICE:
        findings.fault("wrong-device", f"{PARAMS} names the {device}, not the TDA4VM.")
    model = _find_model(root, session, findings)
    is_onnx = model is not None and model.suffix == ".onnx"
    artifacts = check_artifacts(
        folder / ARTIFACTS if (folder / ARTIFACTS).is_dir() else folder,
        findings,
        bits=bits,
        sdk=None,
        onnx_route=is_onnx or session.get("session_name") == "onnxrt",
    )
    if model and is_onnx:
        check_model(model, artifacts, findings)
    return artifacts


def _read_session(path: Path, findings: Findings) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        # BaseLoader reads only strings, so the Python tags in some of TI's files do no harm.
        params = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        params = None
    if isinstance(params, dict) and isinstance(session := params.get("session"), dict):
        return {key: value for key, value in session.items() if value not in ("null", "~")}
    findings.fault("file-damaged", f"{PARAMS} is damaged: it has no readable `session` table.")
    return {}


def _find_model(root: Path, session: dict[str, Any], findings: Findings) -> Path | None:
    if isinstance(named := session.get("model_path"), str):
        if (root / named).is_file():
            return root / named
        findings.notes.append(f"The model file that {PARAMS} names, {named}, is absent. A board needs it.")
        return None
    candidates = [*root.glob("*.onnx"), *root.glob("model/*.onnx")]
    if len(candidates) == 1:
        return candidates[0]
    findings.notes.append(
        "No single model file lies beside the artifacts, so they were not compared with one."
    )
    return None
