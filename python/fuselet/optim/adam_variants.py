"""Three relatives of Adam, which keep its running mean and change how that is scaled."""

from __future__ import annotations

import math
from typing import Any

from fuselet._core import Tensor
from fuselet.optim.adam import AdamLike, running_moments
from fuselet.optim.elementwise import Formula, penalised_gradient, require_non_negative
from fuselet.optim.optimizer import Group, Params


class Adamax(AdamLike):
    """Divides by a decaying maximum of the gradient's size (Kingma and Ba)."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, maximize=maximize)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return "exp_avg", "exp_inf"

    def _formula(self, group: Group, step: int) -> Formula:
        beta1, beta2 = group["betas"]
        rate = float(group["lr"]) / (1 - beta1**step)

        def update(param: Tensor, mean: Tensor, peak: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
            grad = penalised_gradient(group, param, grad)
            mean, peak = mean.lerp(grad, 1 - beta1), (peak * beta2).maximum(grad.abs() + group["eps"])
            return param.add(mean / peak, alpha=-rate), mean, peak

        return update


class NAdam(AdamLike):
    """Adam with Nesterov's momentum, which rises from half of `betas[0]` towards all of it (Dozat)."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        more = {"momentum_decay": momentum_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, lr, betas, eps, weight_decay, maximize=maximize, **more)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        require_non_negative(group, "momentum_decay")

    def _formula(self, group: Group, step: int) -> Formula:
        lr, beta2 = float(group["lr"]), group["betas"][1]
        product, next_momentum = _momentum_product(group, step), _momentum(group, step + 1)
        of_grad = (1 - _momentum(group, step)) / (1 - product)
        of_mean = next_momentum / (1 - product * next_momentum)

        def update(*tensors: Tensor) -> tuple[Tensor, ...]:
            param, mean, square, grad = running_moments(group, *tensors)
            spread = (square * (1 / (1 - beta2**step))).sqrt() + group["eps"]
            return param.add((grad * of_grad).add(mean, alpha=of_mean) / spread, alpha=-lr), mean, square

        return update

    def state_dict(self) -> dict[str, Any]:
        """PyTorch keeps the product of all momenta so far, which here follows from the step."""
        for group in self.param_groups:
            for state in filter(None, map(self.state.get, group["params"])):
                state["mu_product"] = _momentum_product(group, state["step"])
        return super().state_dict()


def _momentum(group: Group, step: int) -> float:
    return float(group["betas"][0] * (1 - 0.96 ** (step * group["momentum_decay"]) / 2))


def _momentum_product(group: Group, steps: int) -> float:
    product = 1.0
    for step in range(1, steps + 1):
        if (product := product * _momentum(group, step)) < 1e-17:  # Beside 1, it no longer counts.
            return 0.0
    return product


class RAdam(AdamLike):
    """Needs no warm-up: its first steps use the mean alone, and the next are damped (Liu et al.)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        more = {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, lr, betas, eps, weight_decay, **more)

    def _formula(self, group: Group, step: int) -> Formula:
        beta1, beta2 = group["betas"]
        rate, filled = float(group["lr"]) / (1 - beta1**step), 1 - beta2**step
        # The number of samples that the running square stands for: in the end, and now.
        final = 2 / (1 - beta2) - 1
        samples = final - 2 * step * beta2**step / filled
        if adaptive := samples > 5:
            rate *= math.sqrt(
                filled * (samples - 4) * (samples - 2) * final / ((final - 4) * (final - 2) * samples)
            )

        def update(*tensors: Tensor) -> tuple[Tensor, ...]:
            param, mean, square, _ = running_moments(group, *tensors)
            direction = mean / (square.sqrt() + group["eps"]) if adaptive else mean
            return param.add(direction, alpha=-rate), mean, square

        return update
