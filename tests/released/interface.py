"""The public interface as lines of text. At a release, run this to pin those that the manual shows."""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import click

import edgekit
from edgekit.cli import cli
from edgekit.recipe import Recipe

STORED = Path(__file__).with_suffix(".txt")


def current():
    lines = {f"edgekit.{name}" for name in edgekit.__all__} | set(_fields(Recipe, "edgekit.toml"))
    for name in edgekit.__all__:
        item = getattr(edgekit, name)
        if inspect.isfunction(item):
            lines.update(_parameters(item))
        lines.update(_fields(item, name))
    for verb, command in cli.commands.items():
        options = [option for option in command.params if isinstance(option, click.Option)]
        lines.update(
            f"edgekit {verb} {flag}" for option in options for flag in option.opts + option.secondary_opts
        )
    return lines


def released():
    return set(STORED.read_text().splitlines())


def shown_in(manual, lines):
    """All flags and keys count. A result's field counts if the manual names it as code."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))))
    return {line for line in lines if "Result." not in line or words.issuperset(line.split(".")[1:])}


def _parameters(function):
    required = []
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind is parameter.VAR_KEYWORD:
            (keywords,) = typing.get_args(parameter.annotation)
            yield from (f"{function.__name__}({key})" for key in keywords.__annotations__)
            continue
        is_positional = parameter.kind is not parameter.KEYWORD_ONLY
        yield f"{function.__name__}({name})" + f" at {place}" * is_positional
        if parameter.default is parameter.empty:
            required.append(name)
    yield f"{function.__name__} requires {required}"


def _fields(kind, path):
    for argument in typing.get_args(kind):
        yield from _fields(argument, path)
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        for name in (field.name for field in dataclasses.fields(kind)):
            yield f"{path}.{name}"
            yield from _fields(hints[name], f"{path}.{name}")


if __name__ == "__main__":
    manual = "\n".join(page.read_text("utf-8") for page in STORED.parents[2].glob("docs/**/*.md"))
    STORED.write_text("".join(f"{line}\n" for line in sorted(released() | shown_in(manual, current()))))
