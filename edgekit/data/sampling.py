"""Choosing a few frames that stand for all."""

from collections.abc import Sequence


def spaced(indices: Sequence[int], most: int) -> list[int]:
    """The middle one of each of `most` equal stretches, or all if they are no more."""
    count = min(len(indices), most)
    return [indices[(2 * k + 1) * len(indices) // (2 * count)] for k in range(count)]
