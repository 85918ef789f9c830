"""Penalties to add to a loss, and the max-norm constraint. Each takes one tensor or several."""

from __future__ import annotations

from collections.abc import Iterable

from fuselet import _core
from fuselet._composed._common import axis_of
from fuselet._core import Tensor
from fuselet._signatures import name_wrong_types
from fuselet.autograd import no_grad

__all__ = ["elastic_net", "l1", "l2", "max_norm_"]

Tensors = Tensor | Iterable[Tensor]


def l1(parameters: Tensors, strength: float = 1.0) -> Tensor:
    """`strength * sum(|w|)`."""
    return _total([w.abs().sum() for w in _listed(parameters)], strength)


def l2(parameters: Tensors, strength: float = 1.0) -> Tensor:
    """`strength * sum(w^2) / 2`, whose gradient is that of an optimizer's `weight_decay=strength`."""
    return _total([w.square().sum() for w in _listed(parameters)], strength) / 2


def elastic_net(parameters: Tensors, strength: float = 1.0, l1_ratio: float = 0.5) -> Tensor:
    """`l1_ratio` of the L1 penalty and the rest of the L2 one, as in scikit-learn."""
    if not 0 <= l1_ratio <= 1:
        raise ValueError(f"l1_ratio must be between 0 and 1, but got {l1_ratio}")
    weights = _listed(parameters)
    return l1(weights, strength * l1_ratio) + l2(weights, strength * (1 - l1_ratio))


def max_norm_(parameters: Tensors, max_norm: float, dim: int = 0) -> None:
    """Shrinks each unit's incoming weights to a length of at most `max_norm` (Srivastava et al.).

    Units lie along `dim`. Vectors, such as biases, are left alone. Call it after `optimizer.step()`.
    """
    if not max_norm > 0:
        raise ValueError(f"max_norm must be above 0, but got {max_norm}")
    with no_grad():
        for weight in _listed(parameters):
            if weight.ndim > 1:
                others = [
                    axis for axis in range(weight.ndim) if axis != axis_of("max_norm_", dim, weight.ndim)
                ]
                weight.mul_((max_norm / weight.norm(dim=others, keepdim=True)).clamp_max(1))
    _core.evaluate()  # Left pending, the write would join the next step's plan and force a copy there.


def _listed(parameters: Tensors) -> list[Tensor]:
    weights = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not weights:
        raise ValueError("got no parameters; a generator such as net.parameters() can be used only once")
    return weights


def _total(terms: list[Tensor], strength: float) -> Tensor:
    if not strength >= 0:
        raise ValueError(f"a penalty's strength must be at least 0, but got {strength}")
    return sum(terms[1:], terms[0]) * strength


name_wrong_types(globals())
