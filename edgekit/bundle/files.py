"""The files of a bundle that a run needs, each with its SHA-256."""

from collections.abc import Iterable

from edgekit.bundle import ARTIFACTS, INFER, MANIFEST, MODEL, PARAMS, README, SIM, Bundle, sha256
from edgekit.errors import CheckFailed
from edgekit.targets import find_sdk


def accelerator_files(bundle: Bundle) -> dict[str, str]:
    if not bundle.manifest.compiled:
        raise CheckFailed(
            f"{bundle.path} is not compiled, so it cannot run on the accelerator.",
            "Compile it with TI's tools, or pass --cpu to run sim.onnx on the board's Arm cores.",
        )
    listed = bundle.manifest.files
    return _intact(bundle, [MODEL, *(name for name in listed if name.startswith(f"{ARTIFACTS}/"))])


def simulator_files(bundle: Bundle) -> dict[str, str]:
    return _intact(bundle, [SIM])


def cpu_files(bundle: Bundle) -> dict[str, str]:
    import onnx

    hashes, sdk = simulator_files(bundle), find_sdk(bundle.manifest.sdk)
    imports = onnx.load(bundle.path / SIM, load_external_data=False).opset_import
    opset = max((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), default=0)
    if opset > sdk.max_opset:
        raise CheckFailed(
            f"{SIM} has opset {opset}, and the onnxruntime of SDK {sdk.name} loads up to {sdk.max_opset}.",
            "Leave out --cpu, or compile with --max-16bit 0: simulating 16-bit layers takes opset 21.",
        )
    return hashes


def deployed_files(bundle: Bundle, *, cpu: bool) -> dict[str, str]:
    """A compiled bundle goes with its sim.onnx, so that one deploy serves both kinds of run."""
    hashes = cpu_files(bundle) if cpu else {}
    if bundle.manifest.compiled or not cpu:
        hashes |= accelerator_files(bundle)
        hashes |= _intact(bundle, {PARAMS, SIM} & bundle.manifest.files.keys())
    return hashes | _intact(bundle, {INFER, README} & bundle.manifest.files.keys())


def packed_files(bundle: Bundle, *, cpu: bool) -> dict[str, str]:
    """Those that the manifest of an archive lists. It has sim.onnx only if that was asked for."""
    left_out = {MANIFEST} if cpu else {MANIFEST, SIM}
    return {name: digest for name, digest in deployed_files(bundle, cpu=cpu).items() if name not in left_out}


def _intact(bundle: Bundle, names: Iterable[str]) -> dict[str, str]:
    hashes = {name: bundle.manifest.files.get(name, "") for name in sorted(names)}
    for name, digest in hashes.items():
        file = bundle.path / name
        if not bundle.holds(name):
            raise CheckFailed(
                f"{file} leads out of the bundle.", "Put the file itself there, or compile again."
            )
        if not file.is_file() or sha256(file) != digest:
            raise CheckFailed(f"{file} is missing or differs from the manifest.", "Compile again.")
    return hashes | {MANIFEST: sha256(bundle.path / MANIFEST)}
