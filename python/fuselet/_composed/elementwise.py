"""Elementwise functions that need no formula of their own."""

from __future__ import annotations

import math

from fuselet import _core
from fuselet._composed._common import method
from fuselet._core import Tensor


@method
def frac(input: Tensor) -> Tensor:
    return input - input.trunc()


@method
def fmod(input: Tensor, other: Tensor | float) -> Tensor:
    """The remainder with the dividend's sign."""
    size = other.abs() if isinstance(other, Tensor) else abs(other)
    return _core.where(input < 0, -(-input % size), input % size)


@method
def exp2(input: Tensor) -> Tensor:
    return 2.0**input


@method
def atanh(input: Tensor) -> Tensor:
    return (input.log1p() - (-input).log1p()) / 2


@method
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of the sigmoid, after clamping to [eps, 1 - eps]."""
    p = input if eps is None else input.clamp(eps, 1 - eps)
    return (p / (1 - p)).log()


@method
def xlogy(input: Tensor, other: Tensor) -> Tensor:
    """input * log(other), which is zero where input is, unless other is NaN."""
    return input * _core.where((input == 0) & ((other <= 0) | (other == math.inf)), 1, other).log()


multiply, divide, true_divide, subtract = _core.mul, _core.div, _core.div, _core.sub
