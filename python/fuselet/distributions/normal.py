"""The Gaussian distribution."""

from __future__ import annotations

import math
from typing import Self

from fuselet import _core
from fuselet._core import Tensor
from fuselet._signatures import naming_wrong_types
from fuselet.distributions.distribution import LocationScale

_LOG_NORMALIZER = 0.5 * math.log(2 * math.pi)


class Normal(LocationScale):
    """With the mean `loc` and the standard deviation `scale`."""

    def _noise(self, like: Tensor) -> Tensor:
        return _core.randn_like(like)

    @naming_wrong_types
    def log_prob(self, value: Tensor) -> Tensor:
        return ((value - self.loc) / self.scale).square() * -0.5 - self.scale.log() - _LOG_NORMALIZER

    def cdf(self, value: Tensor) -> Tensor:
        return (((value - self.loc) / self.scale * math.sqrt(0.5)).erf() + 1) * 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_NORMALIZER)

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def _divergence_from(self, other: Self) -> Tensor:
        ratio, distance = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return (ratio.square() + distance.square() - 1) * 0.5 - ratio.log()
