"""Each declared option as a flag or an argument."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from edgekit.commands import Command
from edgekit.options import Option


def parameters(command: type[Command]) -> Iterator[click.Parameter]:
    """A flag that is not given yields None, so that the file's value or the default holds."""
    for name, option in command.options().items():
        required = name in command.REQUIRED
        if name in command.ARGUMENTS:
            metavar = (option.metavar if required else f"[{option.metavar}]") + "..." * option.is_repeated
            yield click.Argument([name], required, metavar=metavar, nargs=-1 if option.is_repeated else 1)
        elif option.kind is not Any:
            yield click.Option(
                [*option.flags, name], required=required, help=_help(option), **_reading(option)
            )


def shown_default(option: Option) -> str:
    if option.kind is bool or option.default in (None, (), {}, Path()):
        return ""
    items = option.default if isinstance(option.default, tuple) else [option.default]
    return ",".join(f"{item:g}" if isinstance(item, float) else str(item) for item in items)


def _help(option: Option) -> str:
    default = shown_default(option)
    return option.help + " Can be repeated." * option.is_repeated + (default and f" [default: {default}]")


def _reading(option: Option) -> dict[str, Any]:
    if option.kind is bool:
        return {"is_flag": True, "default": None}
    if get_origin(option.kind) is Literal:
        return {"type": click.Choice(get_args(option.kind))}
    if get_origin(option.kind) in (tuple, dict):
        return {"multiple": True, "metavar": option.metavar, "callback": partial(_collection, option)}
    return {"type": option.kind if option.kind in (int, float) else str, "metavar": option.metavar}


def _collection(
    option: Option, context: click.Context, flag: click.Parameter, texts: Sequence[str]
) -> object:
    kinds = get_args(option.kind)
    try:
        if get_origin(option.kind) is dict:
            pairs = [_pair(kinds[1], text) for text in texts]
            if any(dict(pairs)[key] != value for key, value in pairs):
                raise click.BadParameter(f"give {option.metavar} once for each name")
            return dict(pairs) or None
        if not option.is_repeated:
            return _value(option.kind, texts[-1]) if texts else None
    except ValueError:
        whole = ", in whole numbers" if int in (kinds[0], *get_args(kinds[1])) else ""
        raise click.BadParameter(f"write it as {option.metavar}{whole}") from None
    if not option.has_commas:
        return texts or None
    return [name.strip() for text in texts for name in text.split(",") if name.strip()] or None


def _pair(kind: Any, text: str) -> tuple[str, object]:
    """Sizes hold no `=`, so there the name may."""
    key, value = text.rsplit("=", 1) if get_origin(kind) is tuple else map(str.strip, text.split("=", 1))
    if not key or (kind is str and not value):
        raise ValueError(text)
    return key, _value(kind, value)


def _value(kind: Any, text: str) -> object:
    if get_origin(kind) is tuple:
        return [get_args(kind)[0](part) for part in text.split(",")]
    return float(text) if kind is float else text
