"""Distances between pairs of vectors, and the losses that pull pairs together or push them apart.

Their `target` is 1 for a pair that is alike, or in the right order, and -1 for one that is not.
"""

from __future__ import annotations

from fuselet._core import Tensor, where
from fuselet.nn.functional._common import matched, reduced, result_of_pair, widened


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of `x1 - x2 + eps` along the last axis."""
    first, second = (widened("pairwise_distance", x) for x in (x1, x2))
    return result_of_pair(x1, x2, (first - second + eps).norm(p, -1, keepdim))


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, d(anchor, positive) - d(anchor, negative) + margin)` for each row of (N, D).

    With `swap`, the negative's distance is to whichever of the other two is nearer.
    """
    if not margin > 0:
        raise ValueError(f"triplet_margin_loss: margin must be above 0, but got {margin}")
    for other in (positive, negative):
        anchor = matched("triplet_margin_loss", anchor, other)
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    return reduced((pairwise_distance(anchor, positive, p, eps) - far + margin).clamp_min(0), reduction)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, of three tensors of one shape."""
    lead = matched("margin_ranking_loss", matched("margin_ranking_loss", input1, input2) - input2, target)
    return reduced((margin - target * lead).clamp_min(0), reduction)


def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """The distance `input` where a pair is alike, and else `max(0, margin - input)`."""
    distance = matched("hinge_embedding_loss", input, target)
    losses = where(target == -1, 0, distance) + where(target == 1, 0, (margin - distance).clamp_min(0))
    return reduced(losses, reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`1 - cos` for each pair of rows of (N, D) that is alike, and else `max(0, cos - margin)`."""
    name = "cosine_embedding_loss"
    first, second = matched(name, input1, input2), widened(name, input2)
    squares = [x.square().sum(-1) + 1e-12 for x in (first, second)]
    cosine = matched(name, (first * second).sum(-1) / (squares[0] * squares[1]).sqrt(), target)
    losses = where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp_min(0), 0))
    return reduced(losses, reduction)
