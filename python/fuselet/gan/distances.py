"""How far apart two sets of feature vectors are. Each is an array or tensor with a row for each sample."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from fuselet import _core
from fuselet._core import Tensor
from fuselet._counts import positive
from fuselet.autograd import no_grad

_PAIRS_AT_ONCE = 1 << 22


class PrecisionRecall(NamedTuple):
    """Shares of the generated samples that lie among the real ones, and of the reverse."""

    precision: float  # The share of generated samples that lie among the real ones.
    recall: float  # The share of real samples that lie among the generated ones.


@no_grad()
def frechet_distance(real: Any, fake: Any) -> float:
    """The squared Fréchet distance between Gaussians fitted to the sets. Small sets bias it upward."""
    import numpy as np

    moments = []
    for features in _checked(real, fake, fewest=2):
        mean = features.mean(0)
        covariance = (features - mean).T @ (features - mean) / (len(features) - 1)
        moments += [mean.cpu().numpy(), covariance.cpu().numpy()]
    real_mean, real_covariance, fake_mean, fake_covariance = moments
    # With A = R Rᵀ, the product AB has the eigenvalues of Rᵀ B R, which is symmetric.
    variances, axes = np.linalg.eigh(real_covariance)
    root = axes * np.sqrt(variances.clip(0))
    overlap = np.sqrt(np.linalg.eigvalsh(root.T @ fake_covariance @ root).clip(0)).sum()
    spread = np.trace(real_covariance) + np.trace(fake_covariance) - 2 * overlap
    return max(0.0, float(np.square(real_mean - fake_mean).sum() + spread))


@no_grad()
def kernel_distance(real: Any, fake: Any) -> float:
    """The squared maximum mean discrepancy under the kernel (x·y / d + 1)³ (Bińkowski et al.).

    The estimate is unbiased, so it can fall a little below zero.
    """
    x, y = _checked(real, fake, fewest=2)

    def kernel(products: Tensor) -> Tensor:
        return (products / x.shape[1] + 1) ** 3

    def total(rows: Tensor, columns: Tensor) -> float:
        return sum(float(kernel(block @ columns.T).sum()) for block in _blocks(rows, columns))

    def mean_within(rows: Tensor) -> float:
        return (total(rows, rows) - float(kernel(rows.square().sum(1)).sum())) / (len(rows) * (len(rows) - 1))

    return mean_within(x) + mean_within(y) - 2 * total(x, y) / (len(x) * len(y))


@no_grad()
def precision_recall(real: Any, fake: Any, k: int = 3) -> PrecisionRecall:
    """A sample lies among a set if it is as near some member as that member's `k`-th neighbour is.

    This is the measure of Kynkäänniemi et al. Compare figures only between sets of the same sizes.
    """
    x, y = _checked(real, fake, fewest=positive("k", k) + 1)

    def share_among(samples: Tensor, members: Tensor) -> float:
        neighbours = [d.topk(k + 1, largest=False).values[:, k] for d in squared_distances(members, members)]
        radii = _core.cat(neighbours)
        return sum(int((d <= radii).any(1).sum()) for d in squared_distances(samples, members)) / len(samples)

    return PrecisionRecall(share_among(y, x), share_among(x, y))


def squared_distances(rows: Tensor, columns: Tensor) -> Iterator[Tensor]:
    """The matrix of all pairs, some rows at a time. Centring keeps it accurate far from the origin."""
    center = columns.mean(0)
    columns = columns - center
    lengths = columns.square().sum(1)
    for block in _blocks(rows - center, columns):
        yield (block.square().sum(1, keepdim=True) - 2 * (block @ columns.T) + lengths).clamp_min(0)
        _core.evaluate()


def _blocks(rows: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
    return rows.split(max(1, _PAIRS_AT_ONCE // len(columns)))


def _checked(real: Any, fake: Any, fewest: int) -> tuple[Tensor, Tensor]:
    x = _core.as_tensor(real, _core.float64)
    y = _core.as_tensor(fake, _core.float64, x.device)
    if x.ndim != 2 or y.shape[1:] != x.shape[1:] or min(len(x), len(y)) < fewest or not x.shape[1]:
        raise ValueError(
            f"expected two sets of shape (samples, features), with the same features and at least {fewest} "
            f"samples each, but got {x.shape} and {y.shape}"
        )
    for name, features in {"real": x, "fake": y}.items():
        if not features.isfinite().all():
            raise ValueError(f"the {name} features hold a NaN or an infinity")
    return x, y
