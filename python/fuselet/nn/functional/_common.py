"""What the composed layers and losses share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet import _core
from fuselet._core import Tensor, where


def widened(name: str, input: Tensor) -> Tensor:
    """A floating-point input in the type that a formula of several steps works in: at least float32."""
    if not (isinstance(input, Tensor) and input.dtype.is_floating_point):
        found = repr(input.dtype) if isinstance(input, Tensor) else type(input).__name__
        raise TypeError(f"{name}: expected a floating-point tensor, but got {found}")
    return input.float() if input.dtype == _core.bfloat16 else input


def result(input: Tensor, output: Tensor, inplace: bool = False) -> Tensor:
    """`output` in the input's type, or written over the input."""
    return input.copy_(output) if inplace else output.to(input.dtype)


def result_of_pair(first: Tensor, second: Tensor, output: Tensor) -> Tensor:
    """`output` in the type of its two inputs. If theirs differ, the formula's wider one stays."""
    return result(first, output) if first.dtype == second.dtype else output


def per_channel(name: str, vector: Tensor, input: Tensor) -> Tensor:
    """Lines up one value for each channel with (N, C, ...)."""
    if vector.shape != input.shape[1:2]:
        raise ValueError(
            f"{name}: expected a value for each channel of {input.shape}, but got {vector.shape}"
        )
    return vector.reshape(-1, *[1] * (input.ndim - 2))


def power(base: Tensor, exponent: float) -> Tensor:
    """`base ** exponent` for an exponent above 0, all of whose derivatives are finite at zero."""
    if exponent == 1:
        return base
    if exponent in (2, 3, 4):
        return base.square() * base if exponent == 3 else power(base.square(), exponent / 2)
    zero = base == 0
    return where(zero, 0, where(zero, 1, base) ** exponent)


def with_gradient(
    name: str, formula: Callable[[Tensor], Tensor], x: Tensor, backward: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`formula(x)`, whose gradient is `backward(grad, x)`: for where that is shorter than the chain rule."""

    def rule(saved: list[Any], grads: list[Tensor]) -> list[Tensor | None]:
        return [backward(grads[0], saved[0])]

    return _core.attach_function(name, [x], [formula(x.detach())], [x], rule)[0]


def assign_state(tensors: list[Tensor], values: list[Tensor]) -> None:
    """Overwrites running statistics and the like, which get their old values back if the step fails."""
    new = [value.detach().to(tensor.dtype) for tensor, value in zip(tensors, values, strict=True)]
    _core.update_each(lambda _, value: (value,), [tensors], [new])


def require_tensors(name: str, input: object, target: object) -> None:
    if not (isinstance(input, Tensor) and isinstance(target, Tensor)):
        raise TypeError(f"{name}: expected two fuselet tensors, but got {type(input)} and {type(target)}")
    if not input.dtype.is_floating_point:
        raise TypeError(f"{name}: the input must be floating-point, but is {input.dtype!r}")


def matched(name: str, input: Tensor, target: Tensor) -> Tensor:
    """The widened input of a loss whose target must have the same shape."""
    require_tensors(name, input, target)
    if input.shape != target.shape:
        raise ValueError(f"{name}: the input has shape {input.shape}, but the target has {target.shape}")
    return widened(name, input)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    if reduction == "none":
        return losses
    raise ValueError(f"reduction must be 'mean', 'sum' or 'none', but got {reduction!r}")
