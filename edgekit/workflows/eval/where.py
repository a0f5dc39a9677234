"""Where an evaluation runs, and what must hold before it starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from edgekit.bundle import CALIBRATION, CHECK_FRAMES, CHECK_RESULTS, FLOAT, SCALES, SIM, Bundle
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.evaluate import places
from edgekit.recipe import CompileSettings, Recipe, override
from edgekit.runtime.board import resolve_board
from edgekit.runtime.deployments import last_deployment
from edgekit.runtime.toolchain import Toolchain, find_toolchain
from edgekit.targets import find_sdk
from edgekit.tidl.faults import MISMATCHES, Findings
from edgekit.tidl.verification import check_hashes, verify_folder


@dataclass(frozen=True, kw_only=True)
class Where:
    on: str | None
    board: str | None
    name: str | None
    cpu: bool
    timeout: float | None
    accept_host_key: bool

    def __post_init__(self) -> None:
        if self.on not in (None, "sim", "emulator", "board"):
            raise InputError(f"`on` is {self.on!r}.", "Make it one of sim, emulator, board.")
        if self.on in ("sim", "emulator") and (self.board or self.cpu):
            raise InputError(f"--on {self.on} does not go with --board or --cpu.", "Leave one of them out.")
        if self.board == "":
            raise InputError("--board is empty.", "Name a board, or leave the flag out.")

    def top(self, bundle: Bundle, recipe: Recipe) -> tuple[places.Place, str | None]:
        """The ladder's last step, and the name of its board."""
        if self.on == "emulator":
            return self.emulator(bundle, recipe.compile), None
        if self.on == "sim" or not (
            self.on or self.board or self.cpu or self.name or last_deployment(bundle)
        ):
            return places.simulator(bundle), None
        board, cpu = self._board(bundle)
        target = override(resolve_board(board, recipe), timeout=self.timeout)
        place = places.board(bundle, target, name=self.name, cpu=cpu, accept_host_key=self.accept_host_key)
        return place, board

    def emulator(self, bundle: Bundle, settings: CompileSettings) -> places.Place:
        _require_compiled(bundle)
        return places.emulator(bundle, _toolchain(bundle, settings, self.accept_host_key))

    def _board(self, bundle: Bundle) -> tuple[str, bool]:
        """The board, and whether to run on its Arm cores."""
        board, cpu = self.board, self.cpu
        if board is None:
            deployment = last_deployment(bundle)
            if deployment is None:
                raise InputError(
                    f"{bundle.path} has not been deployed since it was compiled.",
                    "Run `edgekit deploy --board NAME` first, or use the simulator with --on sim.",
                )
            board, cpu = deployment.board, cpu or deployment.cpu
        if not cpu:
            _require_compiled(bundle)
        return board, cpu


def require_intact(bundle: Bundle, place: places.Place) -> None:
    findings = verify_folder(bundle.path)[1] if place.uses_artifacts else Findings()
    optional = [name for name in (SCALES, CALIBRATION) if name in bundle.manifest.files]
    check_hashes(bundle, [FLOAT, SIM, CHECK_FRAMES, CHECK_RESULTS, *optional], findings)
    # Measuring is how the user decides on a bundle that edgekit mispredicted.
    if fault := next((fault for fault in findings.faults if fault.code not in MISMATCHES), None):
        raise CheckFailed(f"{bundle.path} cannot be trusted: {fault.message}", fault.remedy)


@contextmanager
def _toolchain(bundle: Bundle, settings: CompileSettings, accept_host_key: bool) -> Iterator[Toolchain]:
    sdk = find_sdk(bundle.manifest.sdk_tag or bundle.manifest.sdk)
    found = find_toolchain(
        settings.toolchain, settings.toolchain_python, sdk, accept_host_key=accept_host_key
    )
    if found is None:
        raise EnvironmentFault(
            "The emulator is part of TI's tools, and none were found.",
            "Pass --toolchain with a folder, docker or ssh://HOST, or use the simulator with --on sim.",
        )
    with found:
        yield found


def _require_compiled(bundle: Bundle) -> None:
    if not bundle.manifest.compiled:
        raise CheckFailed(
            f"{bundle.path} is not compiled, so TIDL cannot run it.",
            "Compile with TI's tools, or use --on sim, or --cpu for the board's Arm cores.",
        )
