"""Losses. A prediction and its target never broadcast, and `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from fuselet import _core
from fuselet._core import Tensor, where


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
    return _reduce(-_weighted_sum(log_probabilities, target, weight, axis), reduction)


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


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    _require_same_shape("mse_loss", input, target)
    return _reduce((input - target).square(), reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`-pos_weight * t * log(sigmoid(x)) - (1 - t) * log(sigmoid(-x))`, times `weight`."""
    _require_same_shape("binary_cross_entropy_with_logits", input, target)
    if input.dtype == _core.bfloat16:
        input = input.float()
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
    if weight is not None:
        losses = _product(weight, losses)
    if losses.shape != input.shape:
        raise ValueError(f"binary_cross_entropy_with_logits: the weights must broadcast to {input.shape}")
    return _reduce(losses, reduction)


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
    if labels.dtype.is_floating_point or labels.dtype == _core.bool:
        raise TypeError(f"{name}: class labels must be integers, but got {labels.dtype!r}")
    if labels.shape != (expected := shape[:axis] + shape[axis + 1 :]):
        raise ValueError(f"{name}: an input of {shape} needs a target of {expected}, but got {labels.shape}")
    labels = labels.long()
    counted = labels != ignore_index
    labels = where(counted, labels, 0)
    shares = counted.to(log_probabilities.dtype)
    if weight is not None:
        shares = shares * weight.index_select(0, labels.flatten()).reshape(labels.shape)
    picked = log_probabilities.gather(axis, labels.unsqueeze(axis)).squeeze(axis)
    losses = _product(shares * (smoothing - 1), picked)
    if smoothing:
        spread = counted.unsqueeze(axis).to(shares.dtype) * (smoothing / shape[axis])
        losses = losses - _weighted_sum(log_probabilities, spread, weight, axis)
    return losses.sum() / shares.sum() if reduction == "mean" else _reduce(losses, reduction)


def _class_axis(name: str, input: Tensor, target: Tensor, weight: Tensor | None) -> int:
    _require_tensors(name, input, target)
    if input.ndim == 0:
        raise ValueError(f"{name}: the input needs an axis of classes, but is a scalar")
    axis = min(input.ndim - 1, 1)
    if weight is not None and weight.shape != (input.shape[axis],):
        raise ValueError(f"{name}: {input.shape[axis]} classes need as many weights, but got {weight.shape}")
    return axis


def _weighted_sum(log_probabilities: Tensor, shares: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    if weight is not None:
        shares = shares * weight.reshape(-1, *[1] * (shares.ndim - axis - 1))
    return _product(shares, log_probabilities).sum(axis)


def _product(factor: Tensor, value: Tensor) -> Tensor:
    """`factor * value`, where zero times infinity is zero: what has no weight costs nothing."""
    return factor * where((factor == 0) & value.isinf(), 0, value)


def _require_tensors(name: str, input: object, target: object) -> None:
    if not (isinstance(input, Tensor) and isinstance(target, Tensor)):
        raise TypeError(f"{name}: expected two fuselet tensors, but got {type(input)} and {type(target)}")
    if not input.dtype.is_floating_point:
        raise TypeError(f"{name}: the input must be floating-point, but is {input.dtype!r}")


def _require_same_shape(name: str, input: Tensor, target: Tensor) -> None:
    _require_tensors(name, input, target)
    if input.shape != target.shape:
        raise ValueError(f"{name}: the input has shape {input.shape}, but the target has {target.shape}")


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    if reduction == "none":
        return losses
    raise ValueError(f"reduction must be 'mean', 'sum' or 'none', but got {reduction!r}")
