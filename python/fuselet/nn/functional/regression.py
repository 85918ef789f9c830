"""Losses over real values. The target has the prediction's shape, and bfloat16 is widened to float32."""

from __future__ import annotations

import math

from fuselet._core import Tensor, checked, where
from fuselet.nn.functional._common import matched, reduced, with_gradient


def mse_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """With a `weight` for each element, "mean" is the weighted mean."""
    return _weighted_mean(
        "mse_loss", (matched("mse_loss", input, target) - target).square(), weight, reduction
    )


def l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    return _weighted_mean("l1_loss", (matched("l1_loss", input, target) - target).abs(), weight, reduction)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to `delta`, and straight beyond. "mean" ignores the sum of `weight`."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be above 0, but got {delta}")
    losses = _huber(matched("huber_loss", input, target) - target, delta)
    return reduced(_weighted("huber_loss", losses, weight), reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """Huber's loss divided by its `delta`, here called `beta`. At 0 it is the L1 loss."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta must be at least 0, but got {beta}")
    error = matched("smooth_l1_loss", input, target) - target
    return reduced(_huber(error, beta) * (1 / beta) if beta else error.abs(), reduction)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + error^2 / var) / 2`, and with `full` the constant too. `var` is raised to at least `eps`.

    `var` is a number, has the input's shape, lacks its last axis, or has size 1 along some axes.
    """
    error = matched("gaussian_nll_loss", input, target) - target
    variance = var.to(error.dtype) if isinstance(var, Tensor) else error.new_full((1,) * error.ndim, var)
    if error.ndim and variance.shape == error.shape[:-1]:
        variance = variance.unsqueeze(-1)
    if variance.ndim != error.ndim or any(
        size not in (1, full_size) for size, full_size in zip(variance.shape, error.shape, strict=True)
    ):
        raise ValueError(
            f"gaussian_nll_loss: a var of {variance.shape} does not fit an input of {input.shape}"
        )
    if variance.numel():
        variance = where(checked(~(variance.amin() < 0), "variance"), variance, math.nan)
    # The gradient passes through the floor, so that a variance below it can recover.
    variance = where(variance < eps, variance - variance.detach() + eps, variance)
    losses = (variance.log() + error.square() / variance) * 0.5
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


def _huber(error: Tensor, delta: float) -> Tensor:
    def formula(error: Tensor) -> Tensor:
        slope = error.clamp(-delta, delta)
        return slope * error.add(slope, alpha=-0.5)

    return with_gradient("huber", formula, error, lambda grad, error: grad * error.clamp(-delta, delta))


def _weighted(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is not None and weight.shape != losses.shape:
        raise ValueError(f"{name}: the input has shape {losses.shape}, but the weight has {weight.shape}")
    return losses if weight is None else losses * weight


def _weighted_mean(name: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    losses = _weighted(name, losses, weight)
    return (
        losses.sum() / weight.sum()
        if weight is not None and reduction == "mean"
        else reduced(losses, reduction)
    )
