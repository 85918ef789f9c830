"""The real samples that a GAN is measured against."""

from __future__ import annotations

from typing import Any

from fuselet.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler, Subset, as_dataset
from fuselet.data.seeds import seeded
from fuselet.data.streams import with_epochs

_WHOLE = (RandomSampler, SequentialSampler)


def dataset_of(data: Any) -> Any:
    """Of a loader, only the samples that it draws: its sampler may be all that keeps the others out."""
    if not isinstance(data, DataLoader):
        return as_dataset(data)
    if type(data.batch_sampler) is BatchSampler and type(data.batch_sampler.sampler) in _WHOLE:
        return with_epochs(data).dataset
    with seeded(0):
        return Subset(data.dataset, sorted({int(index) for batch in data.batch_sampler for index in batch}))
