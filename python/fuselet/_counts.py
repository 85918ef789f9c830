"""Checks of the arguments that count something. Each raises a `ValueError` that names the argument."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

MAX_SIDE = 2**24  # Of an image.


def at_least(name: str, value: Any, least: int) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if not _is_count(value, least):
        wanted = "a positive integer" if least == 1 else f"an integer of at least {least}"
        raise ValueError(f"{name} must be {wanted}, but got {value!r}")
    return operator.index(value)


def positive(name: str, value: Any) -> int:
    return at_least(name, value, 1)


def require_counts(**counts: Any) -> None:
    """Each is positive, or None."""
    for name, count in counts.items():
        if count is not None:
            positive(name, count)


def positive_sizes(name: str, sizes: int | Sequence[int]) -> tuple[int, ...]:
    listed = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if not listed or not all(_is_count(size, 1) for size in listed):
        raise ValueError(f"{name} must be made of positive integers, but got {sizes!r}")
    return tuple(map(operator.index, listed))


def height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    sides = [positive("size", side) for side in (size if isinstance(size, Sequence) else [size])]
    if not 1 <= len(sides) <= 2:
        raise ValueError(f"size must be one number, or a height and a width, but got {size}")
    if max(sides) > MAX_SIDE:
        raise ValueError(f"a side can have at most 2^24 pixels, but got {size}")
    return sides[0], sides[-1]


def _is_count(value: Any, least: int) -> bool:
    return not isinstance(value, bool) and hasattr(value, "__index__") and bool(value >= least)
