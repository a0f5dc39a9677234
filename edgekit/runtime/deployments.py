"""Where a bundle was last deployed, so that `eval` needs no flags."""

import json
from dataclasses import asdict, dataclass

from edgekit.bundle import Bundle
from edgekit.errors import InputError
from edgekit.recipe import parse

RECORD = "deployed.json"  # written after the manifest, so not among its hashes


@dataclass(frozen=True)
class Deployment:
    board: str
    cpu: bool
    name: str | None = None  # of its folder on the board


def record_deployment(bundle: Bundle, deployment: Deployment) -> None:
    (bundle.path / RECORD).write_text(json.dumps(asdict(deployment)) + "\n", encoding="utf-8")


def deployed_name(bundle: Bundle) -> str:
    try:
        last = last_deployment(bundle)
    except InputError:  # deploying again is how a damaged record is mended
        last = None
    return (last and last.name) or bundle.manifest.name


def last_deployment(bundle: Bundle) -> Deployment | None:
    file = bundle.path / RECORD
    try:
        return parse(Deployment, json.loads(file.read_bytes()), str(file))
    except FileNotFoundError:
        return None
    except (ValueError, InputError) as error:
        raise InputError(f"{file} is damaged.", "Deploy again, or delete it.") from error
