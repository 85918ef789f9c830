"""Exchanges between ranks. Every rank must make the same calls, in the same order."""

from __future__ import annotations

import io
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd import no_grad
from fuselet.distributed.world import Purpose, meet, world
from fuselet.serialization import load, save

_T = TypeVar("_T")

_BUCKET_ELEMENTS = 1 << 23


def average(*tensors: Tensor) -> list[Tensor]:
    """The mean over ranks of each tensor, where a rank counts by its share of the present batch."""
    if world.size == 1:
        return list(tensors)
    return total(*[tensor.detach() * world.share for tensor in tensors])


def total(*tensors: Tensor) -> list[Tensor]:
    """The sum over ranks of each tensor."""
    if world.size == 1:
        return list(tensors)

    def add_up(mine: Any, result: Any) -> None:
        world.comm.Allreduce(mine, result)

    return _exchange(tensors, Purpose.SUM, add_up)


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Replaces each `.grad` by its `average`. A gradient that only some ranks have is zero on the others."""
    if world.size == 1:
        return
    from mpi4py import MPI

    parameters = list(parameters)
    present = array("b", [p.grad is not None for p in parameters])
    meet(Purpose.PRESENCE, size=len(present))
    world.comm.Allreduce(MPI.IN_PLACE, present, MPI.MAX)
    used = [p for p, somewhere in zip(parameters, present, strict=True) if somewhere]
    means = average(*[_core.zeros_like(p) if p.grad is None else p.grad for p in used])
    for parameter, mean in zip(used, means, strict=True):
        parameter.grad = mean


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrites each tensor with rank 0's."""
    if world.size == 1:
        return

    def copy(mine: Any, result: Any) -> None:
        result[:] = mine
        world.comm.Bcast(result)

    tensors = list(tensors)
    values = _exchange(tensors, Purpose.COPY, copy)
    if world.rank:
        with no_grad():
            for tensor, value in zip(tensors, values, strict=True):
                tensor.copy_(value)
        _core.evaluate()


def broadcast(obj: _T) -> _T:
    """Rank 0's `obj`, which is anything that `fl.save` takes. The other ranks get its tensors on the CPU."""
    if world.size == 1:
        return obj
    content = _encoded(None if world.rank else obj)
    (size,) = meet(Purpose.BROADCAST, 0 if world.rank else len(content))
    if world.rank:
        content = bytearray(int(size))
    world.comm.Bcast(content)
    return load(io.BytesIO(content)) if world.rank else obj


def gather(obj: _T) -> list[_T]:
    """Every rank's `obj`, on every rank. It is anything that `fl.save` takes."""
    if world.size == 1:
        return [obj]
    content = _encoded(obj)
    (longest,) = map(int, meet(Purpose.GATHER, len(content)))
    sizes, joined = array("q", [0] * world.size), bytearray(longest * world.size)
    world.comm.Allgather(array("q", [len(content)]), sizes)
    world.comm.Allgather(content.ljust(longest), joined)
    return [load(io.BytesIO(joined[i * longest :][:size])) for i, size in enumerate(sizes)]


def _encoded(obj: Any) -> bytearray:
    file = io.BytesIO()
    save(obj, file)
    return bytearray(file.getbuffer())


def _exchange(tensors: Sequence[Tensor], purpose: Purpose, send: Callable[[Any, Any], None]) -> list[Tensor]:
    """Calls `send(mine, result)` on a few large arrays that hold all of the tensors."""
    import numpy as np

    buckets = list(_buckets(tensors))
    # All are recorded before any is read, so that the packing joins the plan of the backward pass.
    packed = [_core.cat([tensors[i].detach().flatten() for i in bucket]) for bucket in buckets]
    results = list(tensors)
    for bucket, flat in zip(buckets, packed, strict=True):
        mine = (flat.float() if flat.dtype == _core.bfloat16 else flat).cpu().numpy()
        result = np.empty_like(mine)
        meet(purpose, size=mine.nbytes)
        send(mine, result)
        pieces = _core.tensor(result, dtype=flat.dtype, device=flat.device).split(
            [tensors[i].numel() for i in bucket]
        )
        for i, piece in zip(bucket, pieces, strict=True):
            results[i] = piece.reshape(tensors[i].shape)
    return results


def _buckets(tensors: Sequence[Tensor]) -> Iterator[list[int]]:
    """The positions of tensors that travel together, which have one dtype and one device."""
    groups: dict[Any, list[int]] = {}
    for i, tensor in enumerate(tensors):
        groups.setdefault((tensor.dtype, tensor.device), []).append(i)
    for group in groups.values():
        start = elements = 0
        for end, i in enumerate(group, 1):
            elements += tensors[i].numel()
            if elements >= _BUCKET_ELEMENTS or end == len(group):
                yield group[start:end]
                start, elements = end, 0
