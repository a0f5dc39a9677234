"""Get a model onto TI's TDA4VM with its accuracy intact, and prove it.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgekit.errors import CheckFailed, EdgekitError, EnvironmentFault, InputError

if TYPE_CHECKING:
    from edgekit.evaluate.results import EvalResult
    from edgekit.optimizer import OptimizeResult
    from edgekit.workflows.accept import AcceptResult, accept
    from edgekit.workflows.compile import CompileResult, compile
    from edgekit.workflows.conform import ConformResult, conform
    from edgekit.workflows.demo import DemoResult, demo
    from edgekit.workflows.deploy import DeployResult, deploy
    from edgekit.workflows.doctor import DoctorResult, doctor
    from edgekit.workflows.eval import eval
    from edgekit.workflows.init import InitResult, init
    from edgekit.workflows.inspect import InspectResult, inspect
    from edgekit.workflows.match import MatchResult, match
    from edgekit.workflows.optimize import optimize
    from edgekit.workflows.pack import PackResult, pack
    from edgekit.workflows.profile import ProfileResult, profile
    from edgekit.workflows.verify import VerifyResult, verify

__all__ = [
    "AcceptResult",
    "CheckFailed",
    "CompileResult",
    "ConformResult",
    "DemoResult",
    "DeployResult",
    "DoctorResult",
    "EdgekitError",
    "EnvironmentFault",
    "EvalResult",
    "InitResult",
    "InputError",
    "InspectResult",
    "MatchResult",
    "OptimizeResult",
    "PackResult",
    "ProfileResult",
    "VerifyResult",
    "accept",
    "compile",
    "conform",
    "demo",
    "deploy",
    "doctor",
    "eval",
    "init",
    "inspect",
    "match",
    "optimize",
    "pack",
    "profile",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Import a verb on first use, so that `edgekit --help` loads no numerics."""
    if name not in __all__:
        raise AttributeError(f"module 'edgekit' has no attribute {name!r}")
    return getattr(import_module(f"edgekit.workflows.{name.removesuffix('Result').lower()}"), name)
