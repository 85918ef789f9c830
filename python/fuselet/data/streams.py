"""Gives an `IterableDataset` what the trainers need: epochs of a known size, and a way back to any sample."""

from __future__ import annotations

import copy
import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

from fuselet import _core
from fuselet.data.dataset import IterableDataset, classes_of
from fuselet.data.loader import DataLoader
from fuselet.data.seeds import mix, seeded

OPEN_EPOCH = 1 << 16  # Samples.
_SAMPLES_AT_ONCE = 64


def with_epochs(data: Any, open_ended: bool = False) -> Any:
    """Wraps an `IterableDataset`, bare or in a loader, in a `Stream`. Anything else is returned as it is."""
    dataset = data.dataset if isinstance(data, DataLoader) else data
    if not isinstance(dataset, IterableDataset) or isinstance(dataset, Stream):
        return data
    if data is dataset:
        return Stream(DataLoader(dataset, _SAMPLES_AT_ONCE), open_ended)
    return DataLoader(
        Stream(data, open_ended),
        data.batch_size,
        collate_fn=data.collate_fn,
        drop_last=data.drop_last,
        generator=data.generator,
    )


class Stream(IterableDataset[Any]):
    """The samples of a loader's iterable set. An epoch is one pass, which is counted if it has no length.

    An `open_ended` set without a length may never end, so it is not counted. Its passes follow one another,
    and each epoch is the next `OPEN_EPOCH` samples.
    """

    def __init__(self, loader: DataLoader, open_ended: bool) -> None:
        self._loader = copy.copy(loader)
        self._loader.collate_fn, self._loader.drop_last, self._loader.generator = list, False, None
        self._declared = operator.length_hint(loader.dataset, -1)
        self.is_open = open_ended and self._declared < 0
        self.classes = classes_of(loader.dataset)

    def __len__(self) -> int:
        return OPEN_EPOCH if self.is_open else self._declared if self._declared >= 0 else self._counted

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.passes(0), len(self))

    def __getitem__(self, index: Any) -> Any:
        return next(itertools.islice(self.passes(0), range(len(self))[index], None))

    def passes(self, seed: int) -> Iterator[Any]:
        """One after another, for ever. What the set draws from the global generators follows from `seed`."""
        for number in itertools.count():
            samples = self._pass(mix(seed, number))
            if not (first := list(itertools.islice(samples, 1))):
                raise ValueError(f"{self._name} gave no samples: each call of __iter__ must start afresh")
            yield from itertools.chain(first, samples)

    @functools.cached_property
    def _counted(self) -> int:
        from tqdm import tqdm

        samples = tqdm(self._pass(0), "counting", unit="sample", delay=2, leave=False, disable=None)
        return sum(1 for _ in samples)

    @property
    def _name(self) -> str:
        return type(self._loader.dataset).__name__

    def _pass(self, seed: int) -> Iterator[Any]:
        groups, seen = iter(self._loader), 0
        while True:
            with seeded(mix(seed, seen)):
                group: list[Any] = next(groups, [])
                seen += len(group)
                has_surplus = 0 <= self._declared <= seen and (seen > self._declared or next(groups, None))
            _core.evaluate()  # So that the step's plan does not depend on when its samples were read.
            if has_surplus or (not group and seen < self._declared):
                raise ValueError(
                    f"{self._name} has the length {self._declared}, but gave {'more' if group else seen} "
                    f"samples. With workers, each must take its own part: see get_worker_info()"
                )
            if not group:
                return
            yield from group


class Cursor:
    """A place in a stream. It goes back by starting again, and forward by reading what lies between."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._seed: int | None = None
        self._samples: Iterator[Any] = iter(())
        self._position = 0

    def read(self, seed: int, epoch: int, span: slice) -> list[Any]:
        seed, first = (seed, epoch * OPEN_EPOCH) if self._stream.is_open else (mix(seed, epoch), 0)
        if seed != self._seed or first + span.start < self._position:
            self._seed, self._samples, self._position = seed, self._stream.passes(seed), 0
        ahead, self._position = first - self._position, first + span.stop
        return list(itertools.islice(self._samples, ahead + span.start, ahead + span.stop))
