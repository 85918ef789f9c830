"""What a trainer minimises besides the negative log-likelihood."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fuselet import autograd
from fuselet._core import Tensor
from fuselet.boltzmann.model import Model


class Penalties(NamedTuple):
    weight_decay: float
    l1_decay: float
    function: Callable[[Any], Tensor] | None
    sparsity: float | None
    sparsity_cost: float

    @property
    def add_to_gradient(self) -> bool:
        return bool(self.weight_decay or self.l1_decay) or (self.function, self.sparsity) != (None, None)

    def check(self, model: Model) -> None:
        for name in "weight_decay", "l1_decay", "sparsity_cost":
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be at least 0, but got {getattr(self, name)}")
        if self.sparsity is None:
            return
        if model.layers == (model.coding.layer,):
            raise ValueError("a sparsity target is for hidden units, but the model has none")
        low, high = model.layers[-1].units.bounds
        if not low < self.sparsity < high:
            raise ValueError(f"sparsity must be between {low} and {high}, but got {self.sparsity}")

    def with_sparsity(
        self, model: Model, means: list[Tensor], offsets: list[Tensor] | None, grads: list[Tensor]
    ) -> list[Tensor]:
        """The gradients of weights and biases, as if the data's hidden `means` were nearer to the target."""
        assert self.sparsity is not None
        first, *others = (self.sparsity_cost * (self.sparsity - mean[None]) for mean in means)
        pulls = [model.with_visible(0 * model.visible_part(first), first)[0], *(x[0] for x in others)]
        levels = means if offsets is None else [*map(Tensor.sub, means, offsets)]
        pairs = [(i, (i + 1) % len(means)) for i in range(len(model.weights))]
        outer = [levels[i][:, None] * pulls[j] + pulls[i][:, None] * levels[j] for i, j in pairs]
        return [*map(Tensor.sub, grads, outer + pulls)]

    def added(self, model: Model, parameters: list[Tensor], grads: list[Tensor]) -> list[Tensor]:
        """`grads` plus those of the penalties. The weights come first among `parameters`."""
        grads = list(grads)
        for i, weight in enumerate(model.weights):
            if self.weight_decay:
                grads[i] = grads[i].add(weight, alpha=self.weight_decay)
            if self.l1_decay:
                grads[i] = grads[i].add(weight.sign(), alpha=self.l1_decay)
        if self.function is None:
            return grads
        with autograd.enable_grad():
            loss = self.function(model)
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise ValueError(
                "penalty must give a tensor of one element, computed from the model's parameters"
            )
        free = [i for i, parameter in enumerate(parameters) if parameter.requires_grad]
        slopes = autograd.grad(loss, [parameters[i] for i in free], allow_unused=True)
        for i, slope in zip(free, slopes, strict=True):
            if slope is not None:
                grads[i] = grads[i] + slope
        return grads
