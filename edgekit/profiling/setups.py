"""How onnxruntime is to run a model: its provider, that provider's options, and custom operators."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from edgekit.errors import InputError
from edgekit.profiling.machine import Machine, same_provider
from edgekit.recipe import Optimization, ProfileSettings
from edgekit.runtime.runner import ACCELERATOR, COMPILER

_LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}
_ON_CUDA = ("CUDA", "Tensorrt", "NvTensorRTRTX")


@dataclass(frozen=True)
class Setup:
    provider: str
    options: Mapping[str, str]
    optimization: Optimization
    threads: int | None
    libraries: tuple[str, ...]

    def job(self) -> dict[str, Any]:
        """As the runner takes it. `device` is where outputs stay."""
        on_cuda = any(same_provider(name, self.provider) for name in _ON_CUDA)
        index = self.options.get("device_id", "0")
        device = ("cuda", int(index)) if on_cuda and index.isdecimal() else ("cpu", 0)
        return vars(self) | {"verb": "profile", "optimization": _LEVELS[self.optimization], "device": device}


@contextmanager
def setups_on(machine: Machine, settings: ProfileSettings) -> Iterator[list[Setup]]:
    """One for each provider. The libraries stay on the machine until the block ends."""
    providers = list(dict.fromkeys(map(machine.provider, settings.provider or ["cpu"])))
    if {ACCELERATOR, COMPILER} & set(providers):
        raise InputError("TIDL runs only compiled bundles.", "Name a bundle, and leave --provider out.")
    for library in settings.custom_ops:
        if not library.is_file():
            raise InputError(f"There is no library at {library}.", "Check the path of --custom-ops.")
    options = _options(settings.provider_options, providers)
    with ExitStack() as stack:
        libraries = tuple(
            f"{stack.enter_context(machine.holding(path.parent, [path.name]))}/{path.name}"
            for path in settings.custom_ops
        )
        yield [
            Setup(name, options[name], settings.optimization, settings.threads, libraries)
            for name in providers
        ]


def _options(given: Mapping[str, object], providers: list[str]) -> dict[str, dict[str, str]]:
    """A key is for every provider, unless it starts with the name of one and a colon."""
    options: dict[str, dict[str, str]] = {provider: {} for provider in providers}
    for key, value in given.items():
        prefix, colon, rest = key.partition(":")
        named = [provider for provider in providers if colon and same_provider(prefix, provider)]
        for provider in named or providers:
            options[provider][rest if named else key] = str(int(value) if isinstance(value, bool) else value)
    return options
