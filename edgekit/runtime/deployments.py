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


def record_deployment(bundle: Bundle, deployment: Deployment) -> None:
    (bundle.path / RECORD).write_text(json.dumps(asdict(deployment)) + "\n", encoding="utf-8")


def last_deployment(bundle: Bundle) -> Deployment | None:
    file = bundle.path / RECORD
    try:
        return parse(Deployment, json.loads(file.read_bytes()), str(file))
    except FileNotFoundError:
        return None
    except (ValueError, InputError) as error:
        raise InputError(f"{file} is damaged.", "Deploy again, or delete it.") from error
