"""Makes a plain training loop data-parallel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from fuselet import _core
from fuselet.data import Batches, DataLoader
from fuselet.distributed.collectives import average_gradients, broadcast, broadcast_tensors
from fuselet.distributed.world import init, separate_stream, world
from fuselet.nn import Module


class ShardedLoader:
    """This rank's part of each batch. All ranks make equally many steps, however the data divides."""

    def __init__(self, loader: DataLoader, seed: int, models: list[Module]) -> None:
        self.dataset, self.batch_size = loader.dataset, loader.batch_size
        self.epoch = 0  # Decides the order. Set it to resume.
        self._models = models
        self._batches = Batches.like(loader, seed=seed, rank=world.rank, world_size=world.size, min_size=2)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        self.epoch += 1
        for index, batch in enumerate(self._batches.epoch(self.epoch - 1)):
            mine, everyones = self._batches.sizes(index)
            world.share = mine / everyones
            yield batch
        world.share = 1 / world.size
        broadcast_tensors(buffer for model in self._models for buffer in model.buffers())


def parallelize(model: Module | Iterable[Module], loader: DataLoader) -> ShardedLoader:
    """Joins the MPI job, and returns the loader to train on.

    All ranks get rank 0's weights, and after each epoch its buffers. From here on every `backward()` ends by
    averaging the gradients of the model, or models, over the ranks.
    """
    if not isinstance(loader, DataLoader):
        raise TypeError(f"parallelize needs a DataLoader, but got {type(loader).__name__}")
    init()
    models = [model] if isinstance(model, Module) else list(model)
    broadcast_tensors(tensor for model in models for tensor in (*model.parameters(), *model.buffers()))
    seed = broadcast(int(_core.randint(1 << 31, ())))
    separate_stream(seed)
    if world.size > 1:
        _core.after_backward(lambda: average_gradients(p for model in models for p in model.parameters()))
    return ShardedLoader(loader, seed, models)
