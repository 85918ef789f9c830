"""Elementwise functions that need no formula of their own."""

from __future__ import annotations

import math

from fuselet import _core
from fuselet._composed._common import method
from fuselet._core import Tensor


def _floating(x: Tensor) -> Tensor:
    """Integers would wrap around within a formula."""
    return x if x.is_floating_point() else x.float()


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
    x = _floating(input)
    return (x.log1p() - (-x).log1p()) / 2


@method
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of the sigmoid, after clamping to [eps, 1 - eps]."""
    p = input if eps is None else input.clamp(eps, 1 - eps)
    return (p / (1.0 - p)).log()


@method
def xlogy(input: Tensor, other: Tensor) -> Tensor:
    """input * log(other), which is zero where input is, unless other is NaN."""
    return input * _core.where((input == 0) & ((other <= 0) | (other == math.inf)), 1, other).log()


@method
def asinh(input: Tensor) -> Tensor:
    input = _floating(input)
    size = _core.where(input < 0, -input, input)  # Unlike abs, this has a slope at zero.
    huge = size > 1e8  # Its square could overflow, and the 1 beside that no longer counts.
    x = _core.where(huge, 0, size)
    usual = (x + x.square() / (1 + (1 + x.square()).sqrt())).log1p()
    result = _core.where(huge, _core.where(huge, size, 1).log() + math.log(2), usual)
    return _core.where(input < 0, -result, result)


@method
def acosh(input: Tensor) -> Tensor:
    x = _floating(input)
    return (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p()


@method
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input^2 + other^2)`, without overflow in the squares, and with a gradient of zero at zero."""
    largest = input.detach().abs().maximum(other.detach().abs())
    unit = _core.where((largest > 0) & (largest < math.inf), largest, 1)
    squares = (input / unit).square() + (other / unit).square()
    return _core.where(largest == 0, 0, _core.where(largest == 0, 1, squares).sqrt() * unit)


@method
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`, by Newton's steps in float64 from Winitzki's approximation."""
    inside = input.abs() < 1
    x = _core.where(inside, input, 0).double()
    a, tail = 0.147, (-x.detach().square()).log1p()
    middle = tail / 2 + 2 / (a * math.pi)
    root = x.detach().sign() * ((middle.square() - tail / a).sqrt() - middle).relu().sqrt()
    for _ in range(4):
        root = root - (root.erf() - x) * root.square().exp() * (math.sqrt(math.pi) / 2)
    beyond = _core.where(input.abs() == 1, input.detach() * math.inf, math.nan)
    return _core.where(inside, root.to(beyond.dtype), beyond)


@method
def deg2rad(input: Tensor) -> Tensor:
    return input * (math.pi / 180)


@method
def rad2deg(input: Tensor) -> Tensor:
    return input * (180 / math.pi)
