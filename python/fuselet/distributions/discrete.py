"""Distributions over two classes and over several, each given by probabilities or by logits.

As in PyTorch, a probability is kept a rounding error away from 0 and 1 before its logarithm is taken.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from fuselet import _core
from fuselet._composed import finfo, take_along_dim
from fuselet._core import Tensor, where
from fuselet._signatures import naming_wrong_types
from fuselet.distributions.distribution import Distribution, broadcast_parameters
from fuselet.nn import functional as F


class _Discrete(Distribution):
    """Keeps the form that it was given, and derives the other at each use, in that use's gradient mode."""

    def _take(self, probs: Tensor | float | None, logits: Tensor | float | None) -> None:
        given = [x for x in (probs, logits) if x is not None]
        if len(given) != 1:
            raise ValueError(f"{type(self).__name__} takes either probs or logits")
        (self._given,) = broadcast_parameters(*given)
        self._is_logits = probs is None


class Bernoulli(_Discrete):
    """Samples are floats, 0 or 1."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._take(probs, logits)
        super().__init__(self._given.shape)
        if validate_args:
            self._require((self.probs >= 0) & (self.probs <= 1), "probabilities must lie in [0, 1]")

    @property
    def probs(self) -> Tensor:
        return self._given.sigmoid() if self._is_logits else self._given

    @property
    def logits(self) -> Tensor:
        if self._is_logits:
            return self._given
        inside = _clamped(self._given)
        return inside.log() - (-inside).log1p()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand([*sample_shape, *self.batch_shape]).bernoulli()

    @naming_wrong_types
    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_parameters(self.logits, value)
        return -F.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def _divergence_from(self, other: Self) -> Tensor:
        divergence = self.log_prob(self.probs) - other.log_prob(self.probs)
        if other._is_logits:
            return divergence
        impossible = ((other.probs == 0) | (other.probs == 1)) & (other.probs != self.probs)
        return where(impossible, math.inf, divergence)


class Categorical(_Discrete):
    """The last axis runs over the classes, and need not be normalised. Samples are int64 labels."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._take(probs, logits)
        if self._given.ndim == 0:
            raise ValueError("Categorical needs an axis of classes, but got a scalar")
        super().__init__(self._given.shape[:-1])
        if validate_args:
            self._require(self.probs >= 0, "probabilities must not be negative or NaN")

    @property
    def probs(self) -> Tensor:
        return self._given.softmax(-1) if self._is_logits else self._given / self._given.sum(-1, True)

    @property
    def logits(self) -> Tensor:
        """Log-probabilities."""
        return self._given.log_softmax(-1) if self._is_logits else _clamped(self.probs).log()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._given.shape[-1])
        draws = _core.multinomial(rows, math.prod(sample_shape), replacement=True)
        return draws.T.reshape([*sample_shape, *self.batch_shape])

    @naming_wrong_types
    def log_prob(self, value: Tensor) -> Tensor:
        pair = self.logits, value.long().unsqueeze(-1)
        rank = max(x.ndim for x in pair)
        logits, labels = (x.reshape([1] * (rank - x.ndim) + list(x.shape)) for x in pair)
        return take_along_dim(logits, labels, -1).squeeze(-1)

    def entropy(self) -> Tensor:
        return -self._mean_of(self.logits)

    def _divergence_from(self, other: Self) -> Tensor:
        if self._given.shape[-1] != other._given.shape[-1]:
            raise ValueError(f"kl_divergence: {self._given.shape} and {other._given.shape} differ in classes")
        theirs = other.logits if other._is_logits else where(other.probs == 0, -math.inf, other.logits)
        return self._mean_of(self.logits - theirs)

    def _mean_of(self, values: Tensor) -> Tensor:
        """What has no probability adds nothing, even if it is infinite."""
        probs = self.probs
        return (probs * where(probs == 0, 0, values)).sum(-1)


def _clamped(probabilities: Tensor) -> Tensor:
    eps = finfo(probabilities.dtype).eps
    return probabilities.clamp(eps, 1 - eps)
