"""Makes functions into methods of `Tensor`, and checks their axes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from fuselet._core import Tensor
from fuselet._signatures import naming_wrong_types

_Function = TypeVar("_Function", bound=Callable[..., Any])


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def method(function: _Function) -> _Function:
    """`x.function(...)` works too."""
    function = naming_wrong_types(function)
    setattr(Tensor, function.__name__, function)
    return function


def with_in_place(function: _Function) -> _Function:
    """So do `x.function(...)` and `x.function_(...)`, which assigns the result to x."""
    function = method(function)

    @functools.wraps(function)
    def in_place(self: Tensor, *arguments: Any, **named: Any) -> Tensor:
        result = function(self, *arguments, **named)
        if result.shape != self.shape:
            raise RuntimeError(
                f"{function.__name__}_: a result of shape {result.shape} does not fit in {self.shape}"
            )
        if result.is_floating_point() and not self.is_floating_point():
            raise RuntimeError(f"{function.__name__}_: a {result.dtype} result does not fit in {self.dtype}")
        return self.copy_(result)

    in_place.__name__ = f"{function.__name__}_"
    setattr(Tensor, in_place.__name__, in_place)
    return function


def axis_of(op: str, dim: int, rank: int) -> int:
    """Counted from the front. A 0-d tensor has the axes of a 1-d one."""
    if not -max(rank, 1) <= dim < max(rank, 1):
        raise IndexError(f"{op}: dimension {dim} is out of range for a {rank}-d tensor")
    return dim % max(rank, 1)
