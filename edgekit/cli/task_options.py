"""The flags that score a model at its job. Each is a key under [eval]."""

from collections.abc import Callable
from typing import get_args

import click

from edgekit.cli.common import PATH
from edgekit.cli.options import F, names, together
from edgekit.recipe import BoxFormat, Layout, TaskName


def task_options(function: F) -> F:
    return together(
        click.option("--task", type=click.Choice(get_args(TaskName)), help="Score the model at this job."),
        click.option("--labels", type=PATH, metavar="PATH", help="Class folders, a CSV, masks or COCO JSON."),
        click.option("--classes", type=PATH, metavar="FILE", help="The model's class names, one a line."),
        names("--task-output", "NAME", "The outputs to score [default: all]."),
        _limit("--min", "Fail below this score, such as top1=0.9."),
        _limit("--max-drop", "Fail if float scores more than this higher, such as miou=0.01."),
        click.option(
            "--ignore-index", callback=_indices, metavar="N,N", help="Mask values left out [default: 255]."
        ),
        click.option("--layout", type=click.Choice(get_args(Layout)), help="Of a detector [default: found]."),
        click.option("--box-format", type=click.Choice(get_args(BoxFormat)), help="[default: found]"),
        click.option(
            "--confidence", type=float, metavar="SCORE", help="Float's boxes above it count [default: 0.4]."
        ),
    )(function)


def _limit(flag: str, help: str) -> Callable[[F], F]:
    def parse(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> object:
        pairs = [text.partition("=") for text in texts]
        try:
            return {name.strip(): float(limit) for name, _, limit in pairs} or None
        except ValueError:
            raise click.BadParameter("write it as METRIC=SHARE, such as top1=0.9") from None

    return click.option(flag, multiple=True, callback=parse, metavar="METRIC=SHARE", help=help)


def _indices(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give whole numbers, such as 255 or 11,255") from None
