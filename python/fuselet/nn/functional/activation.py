"""Nonlinearities and dropout."""

from __future__ import annotations

from fuselet import _core
from fuselet._core import Tensor


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return Tensor.relu_(input) if inplace else _core.relu(input)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """If `training`, zeroes each element with probability `p` and scales the others by 1 / (1 - p)."""
    output = _core.dropout(input, p, training)
    return input.copy_(output) if inplace and output is not input else output
