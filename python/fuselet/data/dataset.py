"""PyTorch's collections of samples."""

from __future__ import annotations

import bisect
import copy
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, Self, TypeVar

from fuselet import _core
from fuselet._core import Generator, Tensor

_Sample_co = TypeVar("_Sample_co", covariant=True)
_Method = TypeVar("_Method", bound=Callable[..., Any])


def takes_batches(getitem: _Method) -> _Method:
    """Marks a `__getitem__` that a loader may go round, to take a whole batch from the set at once.

    The mark is on the method, so a subclass that overrides it is asked for one sample at a time again.
    """
    vars(getitem)["takes_batches"] = True
    return getitem


class Dataset(Generic[_Sample_co]):
    """A subclass defines `__getitem__` and `__len__`. Any other object that has both works as well."""

    def __getitem__(self, index: Any) -> _Sample_co:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__()")

    def __add__(self, other: Any) -> Dataset[Any]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Sample_co]):
    """A subclass defines `__iter__`, and so decides the order itself."""

    def __iter__(self) -> Iterator[_Sample_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__()")

    def __add__(self, other: Any) -> Dataset[Any]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError(f"TensorDataset takes tensors, but got {[type(t).__name__ for t in tensors]}")
        check_lengths(tensors)
        self.tensors = tensors

    def __len__(self) -> int:
        return len(self.tensors[0])

    @takes_batches
    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(self._finish([tensor[index] for tensor in self.tensors]))

    def _finish(self, rows: list[Tensor]) -> list[Tensor]:
        """Turns stored rows into a sample or a batch, once they are on the device that needs them."""
        return rows

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return tuple(self.tensors[0].shape[1:])

    def to(self, device: _core.device | str) -> Self:
        """The same samples on `device`, where a loader then assembles its batches without any transfer."""
        moved = copy.copy(self)
        moved.tensors = tuple(tensor.to(device) for tensor in self.tensors)
        return moved


class Subset(Dataset[Any]):
    """Sample i is `dataset[indices[i]]`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __len__(self) -> int:
        return len(self.indices)

    @takes_batches
    def __getitem__(self, index: Any) -> Any:
        return self.dataset[self.indices[index]]

    def to(self, device: _core.device | str) -> Self:
        """The same subset, of the data set on `device`."""
        moved = copy.copy(self)
        moved.dataset = self.dataset.to(device)
        return moved

    def with_transform(self, transform: Callable[[Tensor], Tensor] | None) -> Self:
        """The same subset, with another function applied to each batch of inputs."""
        changed = copy.copy(self)
        changed.dataset = self.dataset.with_transform(transform)
        return changed


class ConcatDataset(Dataset[Any]):
    """The samples of several sets, one set after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset needs at least one data set")
        self.cumulative_sizes = list(itertools.accumulate(len(dataset) for dataset in self.datasets))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __add__(self, other: Any) -> Dataset[Any]:
        """Stays flat, so that a sum of many sets is as quick as one `ConcatDataset` of them."""
        if type(self) is not ConcatDataset:
            return super().__add__(other)
        longer = copy.copy(self)
        longer.datasets = [*self.datasets, other]
        longer.cumulative_sizes = [*self.cumulative_sizes, len(self) + len(other)]
        return longer

    def __getitem__(self, index: Any) -> Any:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} samples")
        position = operator.index(index) % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]


class ChainDataset(IterableDataset[Any]):
    """The samples of several iterable sets, one set after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(len(dataset) for dataset in self.datasets)


def random_split(
    dataset: Sized, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset]:
    """Deals the samples at random into subsets of the given sizes, or of fractions that sum to 1."""
    total, sizes = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        sizes = [math.floor(total * fraction) for fraction in lengths]
        for leftover in range(total - sum(sizes)):
            sizes[leftover % len(sizes)] += 1
    if sum(sizes) != total or min(lengths, default=0) < 0:
        raise ValueError(
            f"lengths must be sizes that sum to {total}, or fractions that sum to 1, but are {list(lengths)}"
        )
    order = _core.randperm(total, generator=generator).tolist()
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [Subset(dataset, order[start:stop]) for start, stop in edges]


def origin_of(dataset: Any) -> Any:
    """The set that a subset was taken from."""
    return origin_of(dataset.dataset) if isinstance(dataset, Subset) else dataset


def classes_of(dataset: Any) -> list[str] | None:
    """The names of the labels 0, 1, ..., if the set knows them."""
    dataset = origin_of(dataset)
    if isinstance(dataset, ConcatDataset):
        first, *others = map(classes_of, dataset.datasets)
        return first if all(other == first for other in others) else None
    classes = getattr(dataset, "classes", None)
    return [str(name) for name in classes] if isinstance(classes, Iterable) else None


def columns_of(dataset: Any) -> list[str] | None:
    """The names of the inputs' columns, if the set was made of a DataFrame."""
    columns: list[str] | None = getattr(origin_of(dataset), "_columns", None)
    return columns


def check_indexable(dataset: Any) -> None:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise TypeError(
            f"a data set needs __len__ and __getitem__, which {type(dataset).__name__} lacks; a stream of "
            f"samples goes in an IterableDataset"
        )


def check_lengths(fields: Sequence[Any]) -> None:
    shapes = [tuple(field.shape) for field in fields]
    if () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(f"the arrays must have one row for each sample, but have shapes {shapes}")
