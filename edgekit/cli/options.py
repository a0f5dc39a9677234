"""Flags that several commands share, and parsers for their values."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 123.7,116.3,103.5") from None


def levels(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give whole pixel values, such as 0 or 124,116,104") from None


def shapes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[int]] | None:
    try:
        pairs = [text.rsplit("=", 1) for text in texts]
        return {name: [int(size) for size in sizes.split(",")] for name, sizes in pairs} or None
    except ValueError:
        raise click.BadParameter("write it as NAME=1,3,224,224") from None


def assignments(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    if not all(key.strip() and sign for key, sign, _ in parts):
        raise click.BadParameter("write it as KEY=VALUE, such as debug_level=1")
    return {key.strip(): value.strip() for key, _, value in parts}


def names(flag: str, metavar: str, help: str) -> Callable[[F], F]:
    """A flag that can be repeated, or take a list with commas."""

    def split(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
        return [name.strip() for text in texts for name in text.split(",") if name.strip()] or None

    return click.option(flag, multiple=True, callback=split, metavar=metavar, help=help)


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def model_options(function: F) -> F:
    """How the model is read."""
    return together(
        click.option(
            "--shape", callback=shapes, multiple=True, metavar="NAME=1,3,H,W", help="Fix an input's size."
        ),
        click.option("--weights", metavar="FILE", help="For a MODEL given as package.module:factory."),
    )(function)


def offload_options(function: F) -> F:
    """What runs where."""
    return together(
        click.option("--sdk", metavar="RELEASE", help="The board's SDK or patch tag [default: 11.2]."),
        names("--skip-rewrite", "RULE|all", "Leave out a rewrite."),
        names("--approximate", "RULE", "Allow an inexact rewrite: resize-mode or gelu."),
        names("--keep-on-arm", "NODE|OP", "Keep a node or operator type in float on the Arm."),
        click.option(
            "--min-offload", type=float, metavar="SHARE", help="Fail below this share, from 0 to 1."
        ),
    )(function)


def head_options(function: F) -> F:
    """How the model ends."""
    return together(
        click.option(
            "--cut",
            multiple=True,
            callback=lambda context, option, tensors: tensors or None,
            metavar="TENSOR",
            help="End the model at this tensor. Can be repeated.",
        ),
        click.option("--argmax/--no-argmax", default=None, help="Turn class scores into uint8 masks."),
        click.option("--meta-arch-type", type=int, metavar="N", help="Let TIDL decode a detector's heads."),
        click.option("--prototxt", metavar="FILE", help="TI's description of those heads."),
    )(function)


def toolchain_options(function: F) -> F:
    """Where TI's tools are."""
    return together(
        click.option(
            "--toolchain",
            metavar="WHERE",
            help="TI's tools: auto (default), none, a folder, docker or ssh://HOST[/FOLDER].",
        ),
        click.option("--toolchain-python", metavar="PYTHON", help="The Python there with TI's onnxruntime."),
        click.option("--accept-host-key", is_flag=True, help="Trust a host that is not in known_hosts."),
    )(function)


def preprocess_options(function: F) -> F:
    """How an image becomes an input."""
    return together(
        click.option("--mean", callback=numbers, metavar="R,G,B", help="Taken from pixels of 0 to 255."),
        click.option("--std", callback=numbers, metavar="R,G,B", help="Divides the pixels after that."),
        click.option("--bgr/--rgb", default=None, help="The model's channel order [default: rgb]."),
        click.option(
            "--resize", type=click.Choice(["stretch", "crop", "letterbox"]), help="[default: stretch]"
        ),
        click.option(
            "--interpolation",
            metavar="FILTER",
            help="Pillow's bilinear (default), bicubic, lanczos or nearest; OpenCV's opencv-linear, "
            "opencv-nearest or area.",
        ),
        click.option("--pad-color", callback=levels, metavar="R,G,B", help="Of a letterbox [default: 114]."),
        click.option(
            "--pad-position",
            type=click.Choice(["centre", "top-left"]),
            help="Where a letterbox has the image [default: centre].",
        ),
        click.option(
            "--crop-share",
            type=float,
            metavar="SHARE",
            help="What a crop keeps [default: 0.875, 224 of 256].",
        ),
    )(function)
