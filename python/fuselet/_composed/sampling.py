"""Random tensors that are formulas of the engine's uniform, normal and integer draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet import _core
from fuselet._composed._common import method
from fuselet._composed.limits import finfo
from fuselet._composed.rearrangement import broadcast_shapes
from fuselet._core import Generator, Tensor


def normal(
    mean: Tensor | float,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    requires_grad: bool = False,
    **options: Any,
) -> Tensor:
    """From two numbers and a `size`, or from tensors that broadcast. No gradient reaches those."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if bool(tensors) == (size is not None) or (tensors and options):
        raise TypeError("normal: expected two numbers with a size, or tensors without a size or options")
    if not (isinstance(std, Tensor) or std >= 0):
        raise RuntimeError(f"normal: std must not be negative, but got {std}")
    if size is None:
        size = broadcast_shapes(*(x.shape for x in tensors))
        options = {"dtype": tensors[0].dtype, "device": tensors[0].device}
    draw = (_core.randn(size, generator=generator, **options) * std + mean).detach()
    return draw.requires_grad_(requires_grad)


def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """One bound alone is the upper one, which is never drawn."""
    low, high = (0, low) if high is None else (low, high)
    like: dict[str, Any] = {"dtype": input.dtype, "device": input.device}
    return _core.randint(low, high, input.shape, generator=generator, **(like | options))


@method
def random_(input: Tensor, low: int, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    return input.copy_(randint_like(input, low, to, generator=generator, dtype=_core.int64))


@method
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """No draw is zero, so each has a logarithm."""
    if not (input.is_floating_point() and lambd > 0):
        raise RuntimeError(
            f"exponential_: expected floats and a positive rate, not {input.dtype} and {lambd}"
        )
    dtype = _core.float64 if input.dtype == _core.float64 else _core.float32
    unit = _core.rand_like(input, dtype=dtype, generator=generator).clamp_min(finfo(dtype).eps / 4)
    return input.copy_((-unit).log1p() / -lambd)
