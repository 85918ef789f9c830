"""Imports arrays of other libraries through DLPack."""

from typing import Any

from fuselet import _core
from fuselet._core import Tensor

_DLPACK_CUDA = 2


def from_dlpack(source: Any) -> Tensor:
    """Copies an array of PyTorch, CuPy, JAX or NumPy, on its own device and without waiting for a GPU.

    The copy follows all that the other library has queued for the array, and precedes its later writes.
    """
    capsule = _request_capsule(source) if hasattr(source, "__dlpack__") else source
    return _arrange(*_core.import_dlpack(capsule))


def _request_capsule(source: Any) -> object:
    kind, index = source.__dlpack_device__()
    stream = _core.cuda_stream(_core.device("cuda", index)) if kind == _DLPACK_CUDA else None
    try:
        return source.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The protocol's way to tell a producer from before version 1.
        return source.__dlpack__(stream=stream)


def _arrange(span: Tensor, shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    """Picks the elements out of the memory that they span."""
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    dense, step = True, 1
    for axis in reversed(order):
        dense &= shape[axis] == 1 or strides[axis] == step
        step *= shape[axis]
    if dense or step == 0:
        stored = span.reshape([shape[axis] for axis in order])
        return stored.permute([order.index(axis) for axis in range(len(shape))]).clone()
    offsets = _core.zeros((), dtype=_core.int64, device=span.device)
    for size, stride in zip(shape, strides, strict=True):
        lowest = min(0, (size - 1) * stride)
        offsets = offsets[..., None] + (_core.arange(size, device=span.device) * stride - lowest)
    return span[offsets]
