"""The games that a GAN can play, and the penalties that keep its discriminator smooth."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fuselet import _core, autograd
from fuselet._core import Tensor
from fuselet.nn.functional import softplus

Loss = Callable[[Tensor], Tensor]


class Objective(NamedTuple):
    """Three losses of a score, which is the discriminator's output with no sigmoid.

    The discriminator minimises the mean of `real` over real samples plus the mean of `fake` over generated
    ones. The generator minimises the mean of `generator` over its samples.
    """

    real: Loss
    fake: Loss
    generator: Loss
    needs_gradient_penalty: bool = False


def _minus_log_sigmoid(score: Tensor) -> Tensor:
    return softplus(-score)


def _half_square_from(target: float) -> Loss:
    return lambda score: 0.5 * (score - target).square()


OBJECTIVES = {
    "minimax": Objective(_minus_log_sigmoid, softplus, lambda score: -softplus(score)),
    "non-saturating": Objective(_minus_log_sigmoid, softplus, _minus_log_sigmoid),
    "least-squares": Objective(_half_square_from(1), _half_square_from(0), _half_square_from(1)),
    "hinge": Objective(lambda score: (1 - score).relu(), lambda score: (1 + score).relu(), _core.neg),
    "wasserstein": Objective(_core.neg, lambda score: score, _core.neg, needs_gradient_penalty=True),
}


def objective_of(objective: str | Objective) -> Objective:
    if isinstance(objective, Objective):
        return objective
    if objective not in OBJECTIVES:
        raise ValueError(f"the objective must be one of {', '.join(OBJECTIVES)}, but got {objective!r}")
    return OBJECTIVES[objective]


def r1_penalty(scores: Tensor, real: Tensor) -> Tensor:
    """Half the mean squared slope of `scores` at the samples that gave them (Mescheder et al.)."""
    return 0.5 * _slopes(scores, real).square().sum(1).mean()


def gradient_penalty(discriminator: Loss, real: Tensor, fake: Tensor) -> Tensor:
    """The mean squared distance from 1 of the slope at a random point of each pair (Gulrajani et al.)."""
    share = _core.rand(len(real), *[1] * (real.ndim - 1), dtype=real.dtype, device=real.device)
    between = fake.detach().lerp(real.detach(), share).requires_grad_()
    return (_slopes(discriminator(between), between).norm(dim=1) - 1).square().mean()


def _slopes(scores: Tensor, samples: Tensor) -> Tensor:
    """A row for each sample. One that has several scores, a patch each for instance, counts their mean."""
    total = scores.sum() * (len(samples) / scores.numel())
    (gradient,) = autograd.grad(total, samples, create_graph=True)
    return gradient.reshape(len(samples), -1)
