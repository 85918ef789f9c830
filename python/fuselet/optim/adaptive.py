"""AdaGrad, AdaDelta and RMSprop, which scale each element's step by its past squared gradients.

`foreach` and `fused` are hints that change nothing, since the update is always fused.
"""

from __future__ import annotations

from typing import Any

from fuselet._core import Tensor
from fuselet.optim.elementwise import (
    ElementwiseOptimizer,
    Formula,
    penalised_gradient,
    require_non_negative,
    running_square,
)
from fuselet.optim.optimizer import Group, Params


class Adagrad(ElementwiseOptimizer):
    """Divides by the root of the sum of all squared gradients (Duchi et al.)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        require_non_negative(group, "lr", "lr_decay", "eps", "weight_decay", "initial_accumulator_value")

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("sum",)

    def _start_state(self, param: Tensor, group: Group) -> dict[str, Any]:
        state = super()._start_state(param, group)
        state["sum"].fill_(group["initial_accumulator_value"])
        return state

    def _formula(self, group: Group, step: int) -> Formula:
        rate = float(group["lr"]) / (1 + (step - 1) * group["lr_decay"])

        def update(param: Tensor, squares: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
            grad = penalised_gradient(group, param, grad)
            squares = squares.addcmul(grad, grad)
            return param.add(grad / (squares.sqrt() + group["eps"]), alpha=-rate), squares

        return update


class Adadelta(ElementwiseOptimizer):
    """Scales by the ratio of the running root mean squares of the steps and of the gradients (Zeiler)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        require_non_negative(group, "lr", "eps", "weight_decay")
        _require_share(group, "rho")

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return "square_avg", "acc_delta"

    def _formula(self, group: Group, step: int) -> Formula:
        lr, rho, eps = float(group["lr"]), group["rho"], group["eps"]

        def update(param: Tensor, square: Tensor, step_square: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
            grad = penalised_gradient(group, param, grad)
            square = running_square(square, grad, rho)
            delta = ((step_square + eps) / (square + eps)).sqrt() * grad
            return param.add(delta, alpha=-lr), square, running_square(step_square, delta, rho)

        return update


class RMSprop(ElementwiseOptimizer):
    """Divides by the gradient's running root mean square or, if `centered`, its standard deviation."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        require_non_negative(group, "lr", "eps", "weight_decay", "momentum")
        _require_share(group, "alpha")

    def _state_names(self, group: Group) -> tuple[str, ...]:
        wanted = {"square_avg": True, "momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return tuple(name for name, is_wanted in wanted.items() if is_wanted)

    def _formula(self, group: Group, step: int) -> Formula:
        lr, alpha = float(group["lr"]), group["alpha"]

        def update(param: Tensor, square: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
            *optional, grad = rest
            grad = penalised_gradient(group, param, grad)
            spread = square = running_square(square, grad, alpha)
            if group["centered"]:
                optional[-1] = mean = optional[-1].lerp(grad, 1 - alpha)
                spread = (square - mean.square()).relu()  # Under a steady gradient, rounding can go below 0.
            direction = grad / (spread.sqrt() + group["eps"])
            if group["momentum"]:
                optional[0] = direction = direction.add(optional[0], alpha=group["momentum"])
            return param.add(direction, alpha=-lr), square, *optional

        return update


def _require_share(group: Group, name: str) -> None:
    if not 0 <= group[name] <= 1:
        raise ValueError(f"{name} must be between 0 and 1, but got {group[name]}")
