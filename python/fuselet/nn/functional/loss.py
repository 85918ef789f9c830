"""Losses over classes. Prediction and target never broadcast; `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math

from fuselet import _core
from fuselet._core import Tensor, where
from fuselet.autograd import Function, FunctionCtx
from fuselet.nn.functional._common import matched, power, reduced, require_tensors, result, widened


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Softmax cross-entropy of logits (N, C, ...) or (C).

    `target` holds class labels (N, ...), or probabilities of the logits' shape. `weight` (C) weighs the
    classes, and `label_smoothing` is the share of the target that is spread evenly over them.
    """
    soft = isinstance(target, Tensor) and target.dtype.is_floating_point
    if weight is None and not label_smoothing and not soft:
        return _core.cross_entropy(input, target, ignore_index, reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must be between 0 and 1, but got {label_smoothing}")
    axis = _class_axis("cross_entropy", input, target, weight)
    log_probabilities = input.log_softmax(axis)
    if not soft:
        return _label_loss(
            "cross_entropy", log_probabilities, target, weight, ignore_index, reduction, label_smoothing
        )
    if target.shape != input.shape or ignore_index >= 0:
        raise ValueError(
            f"cross_entropy: a floating-point target holds probabilities, so it needs the input's shape "
            f"{input.shape} and no ignore_index, but got {target.shape}; class labels must be integers"
        )
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / input.shape[axis]
    return reduced(-_weighted_sum(log_probabilities, target, weight, axis), reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability, from (N, C, ...) or (C), of each label of `target` (N, ...)."""
    return _label_loss("nll_loss", input, target, weight, ignore_index, reduction, smoothing=0.0)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The multi-class hinge: `max(0, margin - x[label] + x[j]) ** p` summed over j != label, over C."""
    name = "multi_margin_loss"
    axis = _class_axis(name, input, target, weight)
    if p not in (1, 2) or input.ndim > 2:
        raise ValueError(
            f"{name}: expected p of 1 or 2 and scores (N, C) or (C), but got {p} and {input.shape}"
        )
    labels, scores = _checked_labels(name, input, target, axis).unsqueeze(axis), widened(name, input)
    own = _core.arange(input.shape[axis], device=input.device) == labels
    shortfalls = where(own, 0, scores - scores.gather(axis, labels) + margin).relu()
    losses = power(shortfalls, p).mean(axis)
    if weight is not None:
        losses = _product(weight.index_select(0, labels.flatten()).reshape(losses.shape), losses)
    return result(input, reduced(losses, reduction))


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`t * (log(t) - x)` for log-probabilities x. The divergence itself is `reduction="batchmean"`."""
    x = matched("kl_div", input, target)
    target = target.to(x.dtype) if target.dtype != _core.float64 else target
    if log_target:
        losses = _product(target.exp(), where(target == -math.inf, 0, target - x))
    else:
        losses = _product(target, where(target == 0, 1, target).log() - x)
    if reduction == "batchmean":
        return losses.sum() / (len(x) if x.ndim else 1)
    return reduced(losses, reduction)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`-t * log(p) - (1 - t) * log(1 - p)`, times `weight`. As in PyTorch, no logarithm goes below -100."""
    p = matched("binary_cross_entropy", input, target)
    target = target.to(p.dtype)
    if p.numel():
        outside = (p.amin() < 0) | (p.amax() > 1) | (target.amin() < 0) | (target.amax() > 1)
        p = where(_core.checked(~outside, "unit interval"), p, math.nan)
    losses = _ClampedCrossEntropy.apply(p, target)
    return reduced(_weighted("binary_cross_entropy", losses, weight, input), reduction)


class _ClampedCrossEntropy(Function):
    """The gradient ignores the clamp, so that a saturated sigmoid still learns, and stays finite."""

    @staticmethod
    def forward(ctx: FunctionCtx, p: Tensor, target: Tensor) -> Tensor:
        ctx.save_for_backward(p, target)
        return (target - 1) * (-p).log1p().clamp_min(-100) - target * p.log().clamp_min(-100)

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        p, target = ctx.saved_tensors
        slope = grad * (p - target) / (p * (1 - p)).clamp_min(1e-12)
        if not ctx.needs_input_grad[1]:
            return slope, None
        return slope, grad * ((-p).log1p().clamp_min(-100) - p.log().clamp_min(-100))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`-pos_weight * t * log(sigmoid(x)) - (1 - t) * log(sigmoid(-x))`, times `weight`."""
    input = matched("binary_cross_entropy_with_logits", input, target)
    if not target.dtype.is_floating_point:
        target = target.to(input.dtype)
    miss, hit = 1 - target, target if pos_weight is None else target * pos_weight
    # The loss is a straight line on each side of zero, plus a bump that never overflows. Both choose their
    # side by one test: abs and relu would each have a zero slope at x = 0, and so the wrong gradient there.
    positive = input > 0
    bump = where(positive, -input, input).exp().log1p()
    losses = _product(where(positive, miss, -hit), input) + (
        bump if pos_weight is None else bump * (miss + hit)
    )
    return reduced(_weighted("binary_cross_entropy_with_logits", losses, weight, input), reduction)


def _weighted(name: str, losses: Tensor, weight: Tensor | None, input: Tensor) -> Tensor:
    if weight is not None:
        losses = _product(weight, losses)
    if losses.shape != input.shape:
        raise ValueError(f"{name}: the weights must broadcast to {input.shape}")
    return losses


def _label_loss(
    name: str,
    log_probabilities: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    axis, shape = _class_axis(name, log_probabilities, labels, weight), log_probabilities.shape
    labels = _checked_labels(name, log_probabilities, labels, axis, ignore_index)
    counted = labels >= 0
    labels = where(counted, labels, 0)
    shares = counted.to(log_probabilities.dtype)
    if weight is not None:
        shares = shares * weight.index_select(0, labels.flatten()).reshape(labels.shape)
    picked = log_probabilities.gather(axis, labels.unsqueeze(axis)).squeeze(axis)
    losses = _product(shares * (smoothing - 1), picked)
    if smoothing:
        spread = _weighted_sum(log_probabilities, None, weight, axis)
        losses = losses - where(counted, spread, 0) * (smoothing / shape[axis])
    return losses.sum() / shares.sum() if reduction == "mean" else reduced(losses, reduction)


def _checked_labels(
    name: str, input: Tensor, labels: Tensor, axis: int, ignore_index: int | None = None
) -> Tensor:
    """In int64, with -1 for those to ignore."""
    if labels.dtype.is_floating_point or labels.dtype == _core.bool:
        raise TypeError(f"{name}: class labels must be integers, but got {labels.dtype!r}")
    if labels.shape != (expected := input.shape[:axis] + input.shape[axis + 1 :]):
        raise ValueError(
            f"{name}: an input of {input.shape} needs a target of {expected}, but got {labels.shape}"
        )
    return _core._checked_labels(name, labels, input.shape[axis], ignore_index)


def _class_axis(name: str, input: Tensor, target: Tensor, weight: Tensor | None) -> int:
    require_tensors(name, input, target)
    if input.ndim == 0:
        raise ValueError(f"{name}: the input needs an axis of classes, but is a scalar")
    axis = min(input.ndim - 1, 1)
    if weight is not None and weight.shape != (input.shape[axis],):
        raise ValueError(f"{name}: {input.shape[axis]} classes need as many weights, but got {weight.shape}")
    return axis


def _weighted_sum(
    log_probabilities: Tensor, shares: Tensor | None, weight: Tensor | None, axis: int
) -> Tensor:
    if weight is not None:
        weight = weight.reshape(-1, *[1] * (log_probabilities.ndim - axis - 1))
        shares = weight if shares is None else shares * weight
    return (log_probabilities if shares is None else _product(shares, log_probabilities)).sum(axis)


def _product(factor: Tensor, value: Tensor) -> Tensor:
    """`factor * value`, where zero times infinity is zero: what has no weight costs nothing."""
    hidden = factor == 0
    if factor.requires_grad:  # Its gradient is the value, wherever that is finite.
        hidden = hidden & value.isinf()
    return factor * where(hidden, 0, value)
