"""Checks a gradient against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd.gradients import grad


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Whether the Jacobian for each input that requires a gradient matches central differences.

    The defaults suit float64. `func` is called twice for each element of those inputs.
    """
    arguments = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    checked = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad}
    if not checked:
        raise ValueError("gradcheck: no input requires a gradient")

    def outputs() -> Tensor:
        result = func(*arguments)
        results = result if isinstance(result, tuple | list) else [result]
        return _core.cat([y.flatten() for y in results if isinstance(y, Tensor) and y.requires_grad])

    rows = [grad(y, checked.values(), retain_graph=True, materialize_grads=True) for y in outputs()]
    for (position, x), slopes in zip(checked.items(), zip(*rows, strict=True), strict=True):
        analytic = _core.stack([slope.flatten() for slope in slopes])
        numeric = _differences(outputs, x, eps).to(analytic.dtype)
        if not analytic.allclose(numeric, rtol, atol):
            if raise_exception:
                raise RuntimeError(
                    f"gradcheck: the Jacobian for input {position} is\n{analytic}\n"
                    f"but finite differences give\n{numeric}"
                )
            return False
    return True


def _differences(outputs: Callable[[], Tensor], x: Tensor, eps: float) -> Tensor:
    """(outputs, elements of x). It changes x in place, since `outputs` may reach x through a module."""
    start, places = x.detach().clone(), _core.arange(x.numel(), device=x.device).view(x.shape)

    def after(element: int, step: float) -> Tensor:
        x.data.copy_(_core.where(places == element, start + step, start))
        return outputs().detach()

    try:
        return _core.stack([(after(i, eps) - after(i, -eps)) / (2 * eps) for i in range(x.numel())], 1)
    finally:
        x.data.copy_(start)
