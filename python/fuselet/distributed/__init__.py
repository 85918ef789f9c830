"""Data-parallel training over MPI. Until `init`, the process is rank 0 of 1 and exchanges cost nothing."""

from fuselet.distributed.collectives import (
    average,
    average_gradients,
    broadcast,
    broadcast_tensors,
    gather,
    total,
)
from fuselet.distributed.parallel import parallelize
from fuselet.distributed.world import barrier, device, init, rank, world_size

__all__ = [
    "average",
    "average_gradients",
    "barrier",
    "broadcast",
    "broadcast_tensors",
    "device",
    "gather",
    "init",
    "parallelize",
    "rank",
    "total",
    "world_size",
]
