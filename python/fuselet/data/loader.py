"""PyTorch's way through a data set in batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from fuselet._core import Generator
from fuselet._counts import positive
from fuselet.data.collate import default_collate
from fuselet.data.dataset import IterableDataset, TensorDataset, check_indexable
from fuselet.data.fetch import Collate, fetch, whole_batches
from fuselet.data.samplers import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    count_groups,
    grouped,
)
from fuselet.data.seeds import draw_seed, mix
from fuselet.data.workers import Workers, in_processes


class DataLoader:
    """Each iteration is one epoch over `dataset`, which is any object with `__len__` and `__getitem__`.

    `shuffle` draws a new order for each epoch from `generator`, or else from the stream of `manual_seed`.
    `num_workers` is the number of threads that decode files for Fuselet's own data sets, and of processes
    that read any other. `pin_memory` and `persistent_workers` are hints that change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Collate | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        if not isinstance(dataset, IterableDataset):
            check_indexable(dataset)
        elif orders:
            raise ValueError("an IterableDataset decides its own order, so it takes no shuffle or sampler")
        if orders > 1:
            raise ValueError("shuffle, sampler and batch_sampler each decide the order: give only one")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("batch_sampler decides the batches, so it takes no batch_size or drop_last")
        if num_workers < 0 or timeout < 0:
            raise ValueError(f"num_workers and timeout must not be negative: {num_workers}, {timeout}")
        if sampler is None:
            source = dataset if isinstance(dataset, Sized) else ()  # A stream may have no length.
            sampler = RandomSampler(source, generator=generator) if shuffle else SequentialSampler(source)
        if batch_sampler is None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size: Any = batch_sampler.batch_size if type(batch_sampler) is BatchSampler else None
        self.shuffle, self.drop_last, self.generator = bool(shuffle), drop_last, generator
        self.collate_fn = collate_fn or default_collate
        self.num_workers = num_workers
        self.prefetch_factor = 2 if prefetch_factor is None else positive("prefetch_factor", prefetch_factor)
        self.worker_init_fn, self.multiprocessing_context = worker_init_fn, multiprocessing_context
        self.timeout = timeout

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_groups(len(self.dataset), self.batch_size, self.drop_last)  # type: ignore[arg-type]
        return len(self.batch_sampler)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            return self._iterate()
        whole = whole_batches(self.dataset, self.collate_fn)
        in_place = isinstance(whole, TensorDataset) or (whole is None and not self.num_workers)
        requests = zip(self.batch_sampler, itertools.repeat(0) if in_place else self._seeds(), strict=False)
        return fetch(self.dataset, requests, self.collate_fn, self._workers)

    @property
    def _workers(self) -> Workers:
        return Workers(
            self.num_workers,
            self.prefetch_factor,
            self.worker_init_fn,
            self.multiprocessing_context,
            self.timeout or None,
        )

    def _seeds(self) -> Iterator[int]:
        seed = draw_seed(self.generator)
        return (mix(seed, batch) for batch in itertools.count())

    def _iterate(self) -> Iterator[Any]:
        """Each worker goes through its own copy of an iterable set, taking turns until all are done."""
        if not self.num_workers:
            yield from map(self.collate_fn, grouped(self.dataset, self.batch_size, self.drop_last))
            return
        work = _NextBatch(self.batch_size, self.drop_last, self.collate_fn)
        misses = 0
        for found in in_processes(work, self.dataset, enumerate(self._seeds()), self._workers):
            yield from found
            if (misses := 0 if found else misses + 1) == self.num_workers:
                return


class _NextBatch:
    """A list of the next batch of a worker's iterable set, which is empty once the set has run out."""

    def __init__(self, size: int, drop_last: bool, collate_fn: Collate) -> None:
        self.size, self.drop_last, self.collate_fn = size, drop_last, collate_fn
        self.groups: Iterator[list[Any]] | None = None

    def __call__(self, dataset: Iterable[Any], _: int) -> list[Any]:
        self.groups = self.groups or grouped(dataset, self.size, self.drop_last)
        return [self.collate_fn(samples) for samples in itertools.islice(self.groups, 1)]
