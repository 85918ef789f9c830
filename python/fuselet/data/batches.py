"""The trainers' way through a data set: one that can be resumed anywhere and shared between ranks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from fuselet import _core
from fuselet._counts import positive
from fuselet.data.collate import default_collate, move
from fuselet.data.dataset import TensorDataset, check_indexable
from fuselet.data.fetch import Collate, fetch, whole_batches
from fuselet.data.loader import DataLoader
from fuselet.data.samplers import BatchSampler, DistributedSampler, SequentialSampler
from fuselet.data.seeds import mix, seeded
from fuselet.data.stored import BatchTransform
from fuselet.data.streams import Cursor, Stream, with_epochs
from fuselet.data.workers import Workers

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Batches:
    """Batch i of epoch n, its augmentation included, depends only on `seed`, n, i and the rank.

    The global random streams are left alone. `batch_size` is for each rank, and None means the whole set.
    The ranks divide among them the batch that one process would get at `batch_size * world_size`. A last
    batch that would leave a rank with fewer than `min_size` samples joins the one before it.

    A batch is a list on `device`: the inputs after `transform`, any targets, and the samples' `weights` if
    they were given. Samples that are dictionaries give dictionaries.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        min_size: int = 1,
        rank: int = 0,
        world_size: int = 1,
        device: _core.device | str | None = None,
        transform: BatchTransform | None = None,
        weights: Any = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
    ) -> None:
        check_indexable(dataset := with_epochs(dataset))
        self._cursor = Cursor(dataset) if isinstance(dataset, Stream) else None
        if self._cursor and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError("an IterableDataset decides its own order, so it takes no shuffle or sampler")
        if not 0 <= rank < positive("world_size", world_size):
            raise ValueError(f"rank must lie in [0, {world_size}), but got {rank}")
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size = None if batch_size is None else positive("batch_size", batch_size)
        self.shuffle, self.seed, self.drop_last, self.min_size = shuffle, seed, drop_last, min_size
        self.rank, self.world_size = rank, world_size
        self.device = None if device is None else _core.device(device)
        self.transform, self.collate_fn = transform, collate_fn or default_collate
        self.weights = None if weights is None else _checked_weights(weights, len(dataset))
        self._workers = Workers(num_workers)
        self._edges = self._cut(len(dataset if sampler is None else sampler))
        if batch_sampler is not None:
            self._order(0)

    @classmethod
    def like(cls, loader: DataLoader, **overrides: Any) -> Batches:
        """Takes over a loader's data set, batch size, order and workers."""
        loader = with_epochs(loader)
        options: dict[str, Any] = {"shuffle": loader.shuffle, "collate_fn": loader.collate_fn}
        grouping = loader.batch_sampler
        if type(grouping) is not BatchSampler:
            options |= {"batch_size": None, "batch_sampler": grouping}
        else:
            options |= {"batch_size": grouping.batch_size, "drop_last": grouping.drop_last}
            if type(grouping.sampler) is DistributedSampler:  # The ranks share every batch already.
                options["shuffle"] = grouping.sampler.shuffle
            elif not loader.shuffle and type(grouping.sampler) is not SequentialSampler:
                options["sampler"] = grouping.sampler
        batches = cls(loader.dataset, **(options | overrides))
        batches._workers = loader._workers._replace(number=overrides.get("num_workers", loader.num_workers))
        return batches

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __iter__(self) -> Iterator[Any]:
        return self.epoch(0)

    def sizes(self, batch: int) -> tuple[int, int]:
        """How many samples of a batch this rank has, and how many all ranks have."""
        share = self._share(batch)
        return share.stop - share.start, self._edges[batch + 1] - self._edges[batch]

    def epoch(self, number: int, start: int = 0) -> Iterator[Any]:
        """The batches of one epoch, from batch `start` on. Only a stream reads those before it."""
        order = self._order(number)
        whole = whole_batches(self.dataset, self.collate_fn)
        draws = self.transform or not isinstance(whole, TensorDataset) or getattr(whole, "transform", None)
        requests = [
            (order[self._share(batch)], mix(self.seed, number, batch, self.rank) if draws else 0)
            for batch in range(start, len(self))
        ]
        if self._cursor:
            groups = (self._cursor.read(self.seed, number, self._share(i)) for i in range(start, len(self)))
            fetched: Iterator[Any] = (move(self.collate_fn(group), self.device) for group in groups)
        else:
            fetched = fetch(self.dataset, requests, self.collate_fn, self._workers, self.device)
        for indices, seed in requests:
            with seeded(mix(seed)) if draws else nullcontext():
                batch = self._complete(next(fetched), indices)
            yield batch

    def _complete(self, batch: Any, indices: NDArray[Any]) -> Any:
        if isinstance(batch, dict):
            if self.transform is not None or self.weights is not None:
                raise TypeError(
                    "a transform or sample weights need samples that are tuples, not dictionaries"
                )
            return batch
        fields = list(batch) if isinstance(batch, list | tuple) else [batch]
        if self.transform is not None:
            fields[0] = self.transform(fields[0])
        if self.weights is not None:
            fields.append(_core.tensor(self.weights[indices], device=self.device or fields[0].device))
        return fields

    def _order(self, epoch: int) -> NDArray[Any]:
        import numpy as np

        seed = mix(self.seed, epoch)
        sampler = self.sampler if self.batch_sampler is None else self.batch_sampler
        if sampler is None:
            if not self.shuffle:
                return np.arange(len(self.dataset))
            return _core.randperm(len(self.dataset), generator=_core.Generator().manual_seed(seed)).numpy()
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
        own = getattr(sampler, "generator", None)
        if isinstance(own, _core.Generator):
            state = own.get_state()
            own.manual_seed(mix(own.initial_seed(), epoch))
        with seeded(seed):
            order = list(sampler)
        if isinstance(own, _core.Generator):
            own.set_state(state)
        if self.batch_sampler is None:
            self._edges = self._cut(len(order))
            return np.array(order)
        self._edges = self._joined([0, *itertools.accumulate(map(len, order))])
        return np.array([index for batch in order for index in batch])

    def _cut(self, samples: int) -> list[int]:
        """Where each batch of all ranks starts, and where the last one ends."""
        size = max(samples, 1) if self.batch_size is None else self.batch_size * self.world_size
        edges = list(range(0, samples + 1, size))
        return self._joined(edges if self.drop_last or edges[-1] == samples else [*edges, samples])

    def _joined(self, edges: list[int]) -> list[int]:
        sizes = [stop - start for start, stop in itertools.pairwise(edges)]
        if len(sizes) > 1 and sizes[-1] < min(self.min_size * self.world_size, sizes[-2]):
            del edges[-2]
            sizes[-2:] = [sum(sizes[-2:])]
        if (smallest := min(sizes, default=self.world_size)) < self.world_size:
            raise ValueError(f"{self.world_size} ranks cannot share a batch of {smallest} samples")
        return edges

    def _share(self, batch: int) -> slice:
        start, size = self._edges[batch], self._edges[batch + 1] - self._edges[batch]
        return slice(*(start + size * rank // self.world_size for rank in (self.rank, self.rank + 1)))


def _checked_weights(weights: Any, samples: int) -> NDArray[Any]:
    import numpy as np

    array = np.asarray(weights.cpu() if isinstance(weights, _core.Tensor) else weights, np.float32)
    if array.shape != (samples,):
        raise ValueError(f"there must be one weight for each of {samples} samples, but got {array.shape}")
    if len(wrong := array[~(np.isfinite(array) & (array >= 0))]):
        raise ValueError(f"sample weights must be finite and not negative, but one is {wrong[0]}")
    return array
