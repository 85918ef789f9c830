"""Gradient clipping. Nothing is read, so it joins the step's plan. `foreach` is a hint without effect."""

from __future__ import annotations

import math
from collections.abc import Iterable

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd import no_grad

Tensors = Tensor | Iterable[Tensor]


def get_total_norm(
    tensors: Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all elements together. `error_if_nonfinite` has to read it, which splits a step in two."""
    parts, order = [tensors] if isinstance(tensors, Tensor) else list(tensors), float(norm_type)
    if not parts:
        return _core.zeros(())
    with no_grad():
        norms = [
            (x.float() if x.dtype == _core.bfloat16 else x).norm(order).to(parts[0].device) for x in parts
        ]
        total = _core.stack(norms).norm(order)
    if error_if_nonfinite and not math.isfinite(value := total.item()):
        raise RuntimeError(f"the total norm of order {order} is {value}, so it cannot be clipped")
    return total


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales all gradients alike, so that their total norm is at most `max_norm`. Returns the norm before."""
    grads = _gradients(parameters, "max_norm", max_norm)
    total = get_total_norm(grads, norm_type, error_if_nonfinite)
    with no_grad():
        factor = (max_norm / (total + 1e-6)).clamp_max(1)
        for grad in grads:
            grad.mul_(factor.to(grad.device))
    return total


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    with no_grad():
        for grad in _gradients(parameters, "clip_value", clip_value):
            grad.clamp_(-clip_value, clip_value)


def _gradients(parameters: Tensors, name: str, limit: float) -> list[Tensor]:
    if not limit >= 0:
        raise ValueError(f"{name} must be at least 0, but got {limit}")
    grads = [p.grad for p in ([parameters] if isinstance(parameters, Tensor) else parameters)]
    return [grad for grad in grads if grad is not None]
