"""Results as JSON."""

import json
import math
from dataclasses import asdict
from pathlib import PurePath
from typing import Any


def to_json(result: Any) -> str:
    """A result's fields, with null for numbers that JSON cannot hold."""
    return json.dumps(_plain(asdict(result)), allow_nan=False)


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value
