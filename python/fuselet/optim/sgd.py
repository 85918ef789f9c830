"""Stochastic gradient descent."""

from __future__ import annotations

from fuselet._core import Tensor
from fuselet.optim.elementwise import ElementwiseOptimizer, Formula, penalised_gradient, require_non_negative
from fuselet.optim.optimizer import Group, Params


class SGD(ElementwiseOptimizer):
    """Gradient descent with optional momentum, in PyTorch's form: the velocity sums gradients, not steps.

    `foreach` and `fused` are hints that change nothing, since the update is always fused.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        require_non_negative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("nesterov needs a momentum above 0 and a dampening of 0")

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _formula(self, group: Group, step: int) -> Formula:
        lr, momentum, dampening = float(group["lr"]), group["momentum"], group["dampening"]

        def plain(param: Tensor, grad: Tensor) -> tuple[Tensor]:
            return (param.add(penalised_gradient(group, param, grad), alpha=-lr),)

        def with_momentum(param: Tensor, velocity: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
            grad = penalised_gradient(group, param, grad)
            push = grad * (1 - dampening if step > 1 else 1.0) if dampening else grad
            velocity = push.add(velocity, alpha=momentum)
            direction = grad.add(velocity, alpha=momentum) if group["nesterov"] else velocity
            return param.add(direction, alpha=-lr), velocity

        return with_momentum if momentum else plain
