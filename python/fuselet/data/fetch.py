"""Turns lists of indices into batches, by the fastest way that a data set offers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from fuselet import _core
from fuselet.data.collate import default_collate, move
from fuselet.data.dataset import Subset, TensorDataset
from fuselet.data.samplers import grouped
from fuselet.data.stored import HostDataset
from fuselet.data.workers import Workers, in_processes, in_threads

if TYPE_CHECKING:
    from numpy.typing import NDArray

Collate = Callable[[list[Any]], Any]
Request = tuple[Any, int]  # A batch's indices, and the seed for whatever is drawn ahead of its turn.

_REQUESTS_PER_UPLOAD = 256


def fetch(
    dataset: Any,
    requests: Iterable[Request],
    collate_fn: Collate,
    workers: Workers,
    device: _core.device | None = None,
) -> Iterator[Any]:
    if (whole := whole_batches(dataset, collate_fn)) is None:
        work = functools.partial(_collate_samples, collate_fn)
        if workers.number:
            return (move(batch, device) for batch in in_processes(work, dataset, requests, workers))
        return (move(work(dataset, indices), device) for indices, _ in requests)

    lookups = []
    while dataset is not whole:
        lookups.append(_as_indices(dataset.indices))
        dataset = dataset.dataset
    located = ((_look_up(lookups, indices), seed) for indices, seed in requests)
    if isinstance(whole, TensorDataset):
        return _gather(whole, (indices for indices, _ in located), device)
    if whole._reads_slowly:
        reads = in_threads(lambda request: whole._read(*request), located, workers)
    else:
        reads = (whole._read(*request) for request in located)
    return (whole._assemble(read, device) for read in reads)


def whole_batches(dataset: Any, collate_fn: Collate) -> TensorDataset | HostDataset | None:
    """The set, under any subsets, that can make this one's batches without going through single samples."""
    if collate_fn is not default_collate or not hasattr(dataset.__getitem__, "takes_batches"):
        return None
    if isinstance(dataset, Subset):
        return whole_batches(dataset.dataset, collate_fn)
    return dataset if isinstance(dataset, TensorDataset) or dataset._makes_batches else None


def _collate_samples(collate_fn: Collate, dataset: Any, indices: Any) -> Any:
    indices = indices.tolist() if hasattr(indices, "tolist") else indices
    return collate_fn([dataset[index] for index in indices])


def _as_indices(indices: Any) -> NDArray[Any]:
    import numpy as np

    array = np.asarray(indices.cpu() if isinstance(indices, _core.Tensor) else indices)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, but have dtype {array.dtype}")
    return array.astype(np.int64, copy=False)


def _look_up(lookups: list[NDArray[Any]], indices: Any) -> NDArray[Any]:
    return functools.reduce(lambda found, lookup: lookup[found], lookups, _as_indices(indices))


def _gather(
    dataset: TensorDataset, batches: Iterable[NDArray[Any]], device: _core.device | None
) -> Iterator[list[_core.Tensor]]:
    """Each batch is one lazy indexing op. Indices go to a GPU many batches at a time."""
    import numpy as np

    devices = {tensor.device for tensor in dataset.tensors}
    home = next(iter(devices)) if len(devices) == 1 else _core.device("cpu")  # The CPU's indices serve all.
    target = None if devices == {device} else device
    for group in grouped(batches, _REQUESTS_PER_UPLOAD):
        indices = np.concatenate(group)
        if len(stray := indices[(indices < -len(dataset)) | (indices >= len(dataset))]):
            raise IndexError(f"index {stray[0]} is out of range for {len(dataset)} samples")
        order, stop = _core.from_numpy(indices).to(home), 0
        for batch in group:
            index = order[stop : (stop := stop + len(batch))]
            yield dataset._finish(move([tensor[index] for tensor in dataset.tensors], target))
