"""Goes through a data set in batches."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any

from fuselet import _core
from fuselet._core import Generator
from fuselet.data.collate import default_collate


class DataLoader:
    """Each iteration is one epoch over `dataset`, which is any object with `__len__` and `__getitem__`.

    `shuffle` draws a new order for each epoch from `generator`, or else from the stream of `manual_seed`.
    `sampler` gives the indices instead. `num_workers`, `pin_memory`, `prefetch_factor` and
    `persistent_workers` are hints that change nothing: samples are read in the calling thread.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Collection[int] | None = None,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        generator: Generator | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(f"a data set needs __len__ and __getitem__, which {type(dataset).__name__} lacks")
        if not hasattr(batch_size, "__index__") or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, but got {batch_size!r}")
        if shuffle and sampler is not None:
            raise ValueError("shuffle and sampler both decide the order: give only one of them")
        self.dataset = dataset
        self.batch_size = operator.index(batch_size)
        self.shuffle = bool(shuffle)
        self.sampler = sampler
        self.collate_fn = collate_fn or default_collate
        self.drop_last = drop_last
        self.generator = generator

    def __len__(self) -> int:
        return len(self._batch_starts(len(self.dataset if self.sampler is None else self.sampler)))

    def __iter__(self) -> Iterator[Any]:
        dataset, size, order = self.dataset, self.batch_size, self._order()
        starts = self._batch_starts(len(order))
        if self.collate_fn is default_collate and hasattr(dataset.__getitem__, "takes_batches"):
            order = order.to(dataset._index_device)
            return (list(dataset[order[start : start + size]]) for start in starts)
        indices = order.tolist()
        return (self.collate_fn([dataset[i] for i in indices[start : start + size]]) for start in starts)

    def _order(self) -> _core.Tensor:
        if self.sampler is not None:
            return _core.tensor([operator.index(i) for i in self.sampler], dtype=_core.int64)
        if self.shuffle:
            return _core.randperm(len(self.dataset), generator=self.generator)
        return _core.arange(len(self.dataset))

    def _batch_starts(self, samples: int) -> range:
        return range(0, samples - self.batch_size + 1 if self.drop_last else samples, self.batch_size)
