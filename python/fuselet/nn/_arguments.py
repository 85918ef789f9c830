"""Checks and descriptions of the arguments that layers share."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

Sizes = int | Sequence[int]


def per_axis(name: str, value: Sizes, axes: int, minimum: int) -> tuple[int, ...]:
    """Expands one size to one for each spatial axis."""
    sizes = tuple(map(operator.index, value if isinstance(value, Iterable) else [value]))
    if len(sizes) not in (1, axes) or min(sizes) < minimum:
        raise ValueError(f"{name} must be one or {axes} integers of at least {minimum}, but got {value!r}")
    return sizes * (axes // len(sizes))


def settings(layer: object, *always: str, **unless_default: object) -> str:
    """Lists attributes as `name=value`, leaving out those of `unless_default` that equal the value given."""
    changed = [name for name, default in unless_default.items() if getattr(layer, name) != default]
    return ", ".join(f"{name}={getattr(layer, name)}" for name in (*always, *changed))


def listed(*parts: str) -> str:
    """Joins those that are not empty."""
    return ", ".join(filter(None, parts))
