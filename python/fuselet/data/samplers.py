"""PyTorch's orders of samples. Each iteration is one epoch."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from fuselet import _core
from fuselet._core import Generator, Tensor
from fuselet._counts import positive
from fuselet.data.seeds import mix

_Index_co = TypeVar("_Index_co", covariant=True)
_Item = TypeVar("_Item")

_DRAWN_AT_ONCE = 2**16


def grouped(items: Iterable[_Item], size: int, drop_last: bool = False) -> Iterator[list[_Item]]:
    remaining = iter(items)
    while len(group := list(itertools.islice(remaining, min(size, sys.maxsize)))) >= (
        size if drop_last else 1
    ):
        yield group


def count_groups(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


def _each(indices: Any) -> Iterator[int]:
    numbers: list[int] = indices.tolist()
    return iter(numbers)


class Sampler(Generic[_Index_co]):
    """A subclass defines `__iter__`, and `__len__` if it can."""

    def __iter__(self) -> Iterator[_Index_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__()")


class SequentialSampler(Sampler[int]):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Without replacement, no sample repeats until all have been seen."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = None if num_samples is None else positive("num_samples", num_samples)

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        size, count = len(self.data_source), self.num_samples
        if count and not size:
            raise ValueError(f"cannot draw {count} samples from an empty data set")
        # A vast number of samples stands for "without end", so they are drawn as they are needed.
        most = _DRAWN_AT_ONCE if self.replacement else max(size, 1) * -(-_DRAWN_AT_ONCE // max(size, 1))
        rest = (self._draw(min(most, count - done), size) for done in range(most, count, most))
        return itertools.chain(self._draw(min(most, count), size), itertools.chain.from_iterable(rest))

    def _draw(self, count: int, size: int) -> Iterator[int]:
        if count and self.replacement:
            return _each(_core.randint(size, (count,), generator=self.generator))
        order: list[int] = []
        while len(order) < count:
            order += _core.randperm(size, generator=self.generator).tolist()
        return iter(order[:count])

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        indices = self.indices.tolist() if hasattr(self.indices, "tolist") else self.indices
        return iter([indices[i] for i in _core.randperm(len(self), generator=self.generator).tolist()])

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws index i with a probability in proportion to `weights[i]`."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = _core.as_tensor(weights, _core.float64, "cpu")
        self.num_samples = positive("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator
        if self.weights.ndim != 1 or not (self.weights.isfinite() & (self.weights >= 0)).all():
            raise ValueError(f"weights must be a vector of finite numbers of at least 0: {self.weights}")
        if (possible := int((self.weights > 0).sum())) < (1 if replacement else num_samples):
            raise ValueError(f"cannot draw {num_samples} samples when {possible} weights are positive")

    def __iter__(self) -> Iterator[int]:
        import numpy as np

        draws = self.num_samples if self.replacement else len(self.weights)
        unit = _core.rand(draws, dtype=_core.float64, generator=self.generator)
        if self.replacement:
            edges = np.cumsum(self.weights.numpy())
            return _each(np.searchsorted(edges / edges[-1], unit.numpy(), side="right"))
        # The order in which exponential clocks with these rates would ring.
        times = _core.where(self.weights > 0, -(-unit).log1p() / self.weights, float("inf"))
        return _each(np.argsort(times.numpy())[: self.num_samples])

    def __len__(self) -> int:
        return self.num_samples


class DistributedSampler(Sampler[int]):
    """One rank's share of an order that depends on `seed` and the epoch alone.

    All shares have one length: the order wraps round to fill them, or is cut short with `drop_last`.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int,
        rank: int,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = positive("num_replicas", num_replicas)
        if not 0 <= rank < num_replicas:
            raise ValueError(f"rank must lie in [0, {num_replicas}), but got {rank}")
        self.dataset, self.rank, self.shuffle = dataset, rank, shuffle
        self.seed, self.drop_last, self.epoch = seed, drop_last, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        size, generator = len(self.dataset), Generator().manual_seed(mix(self.seed, self.epoch))
        order = _core.randperm(size, generator=generator).tolist() if self.shuffle else range(size)
        stop = len(self) * self.num_replicas
        return iter([order[position % size] for position in range(self.rank, stop, self.num_replicas)])

    def __len__(self) -> int:
        return count_groups(len(self.dataset), self.num_replicas, self.drop_last)


class BatchSampler(Sampler[list[Any]]):
    """Groups a sampler's indices into lists."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, positive("batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        return grouped(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_groups(len(self.sampler), self.batch_size, self.drop_last)
