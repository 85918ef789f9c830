"""The uniform and the Laplace distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from fuselet import _core
from fuselet._core import Tensor, where
from fuselet._signatures import naming_wrong_types
from fuselet.distributions.distribution import Distribution, LocationScale, broadcast_parameters


class Uniform(Distribution):
    """From `low` up to, but not, `high`."""

    has_rsample = True

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_parameters(low, high)
        super().__init__(self.low.shape)
        if validate_args:
            self._require(self.low < self.high, "low must be below high")

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        share = _core.rand_like(self.low.expand([*sample_shape, *self.batch_shape]))
        return self.low.addcmul(share, self.high - self.low)

    @naming_wrong_types
    def log_prob(self, value: Tensor) -> Tensor:
        return where((self.low <= value) & (value < self.high), -self.entropy(), -math.inf)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def _divergence_from(self, other: Self) -> Tensor:
        covered = (other.low <= self.low) & (self.high <= other.high)
        return where(covered, other.entropy() - self.entropy(), math.inf)


class Laplace(LocationScale):
    """With the mean `loc` and the mean absolute deviation `scale`."""

    def _noise(self, like: Tensor) -> Tensor:
        up, down = like.new_empty(2, *like.shape).exponential_()
        return up - down

    @naming_wrong_types
    def log_prob(self, value: Tensor) -> Tensor:
        return -(value - self.loc).abs() / self.scale - (2 * self.scale).log()

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def _divergence_from(self, other: Self) -> Tensor:
        ratio, distance = self.scale / other.scale, (self.loc - other.loc).abs()
        return ratio * (-distance / self.scale).exp() + distance / other.scale - ratio.log() - 1
