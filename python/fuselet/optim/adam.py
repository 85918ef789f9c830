"""Adam (Kingma and Ba), and AdamW with its decoupled weight decay (Loshchilov and Hutter)."""

from __future__ import annotations

import math

from fuselet._core import Tensor
from fuselet.optim.elementwise import (
    ElementwiseOptimizer,
    Formula,
    penalised_gradient,
    require_non_negative,
    running_square,
)
from fuselet.optim.optimizer import Group, Params


class AdamLike(ElementwiseOptimizer):
    """The settings and the state that Adam shares with its relatives."""

    def __init__(
        self,
        params: Params,
        lr: float,
        betas: tuple[float, float],
        eps: float,
        weight_decay: float,
        **more: float,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, **more})

    def _check_settings(self, group: Group) -> None:
        require_non_negative(group, "lr", "eps", "weight_decay")
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"betas must be two numbers from 0 up to, but not, 1; got {group['betas']}")

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"


def running_moments(
    group: Group, param: Tensor, mean: Tensor, square: Tensor, grad: Tensor
) -> tuple[Tensor, ...]:
    """The same four, after weight decay and with this gradient taken into the running means."""
    (beta1, beta2), grad = group["betas"], penalised_gradient(group, param, grad)
    if group["decoupled_weight_decay"] and group["weight_decay"]:
        param = param * (1 - float(group["lr"]) * group["weight_decay"])
    return param, mean.lerp(grad, 1 - beta1), running_square(square, grad, beta2), grad


class Adam(AdamLike):
    """Steps along the gradient's running mean, divided by the root of its running mean square.

    `foreach` and `fused` are hints that change nothing, since the update is always fused.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        more = {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, lr, betas, eps, weight_decay, **more)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq") if group["amsgrad"] else ("exp_avg", "exp_avg_sq")

    def _formula(self, group: Group, step: int) -> Formula:
        lr, (beta1, beta2) = float(group["lr"]), group["betas"]
        # Both bias corrections fold into scalars, which leaves one root and one division for each element.
        root_correction = math.sqrt(1 - beta2**step)
        rate, eps = lr * root_correction / (1 - beta1**step), group["eps"] * root_correction

        def update(param: Tensor, mean: Tensor, square: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
            param, mean, square, _ = running_moments(group, param, mean, square, rest[-1])
            squares = (square, rest[0].maximum(square)) if group["amsgrad"] else (square,)
            return param.add(mean / (squares[-1].sqrt() + eps), alpha=-rate), mean, *squares

        return update


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, and stays out of the running means."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True
        )
