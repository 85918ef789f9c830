"""Tensors as NumPy arrays and back, in their own memory order, for files, pickles and printing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fuselet import _core
from fuselet._core import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


def dtype_name(dtype: _core.dtype) -> str:
    return repr(dtype).removeprefix("fuselet.")


def host_array(tensor: Tensor) -> NDArray[Any]:
    """The tensor's values, from any device. NumPy lacks bfloat16, so that comes as float32."""
    return _on_host(tensor).numpy()


def memory_order(tensor: Tensor) -> list[int] | None:
    """The axes from the outermost in memory to the innermost, or None if the tensor is row-major.

    Sums over a tensor follow its memory. So only a copy in the same order goes on to give the same bits.
    """
    import numpy as np

    if tensor.ndim < 2 or not tensor.numel():
        return None
    host: Any = _on_host(tensor)
    array = np.from_dlpack(host, copy=False)
    return None if array.flags.c_contiguous else sorted(range(array.ndim), key=lambda a: -array.strides[a])


def tensor_in_order(
    array: NDArray[Any], order: list[int] | None, dtype: _core.dtype | None, device: _core.device
) -> Tensor:
    """The inverse of `host_array` and `memory_order`."""
    if order is None:
        return _core.tensor(array, dtype=dtype, device=device)
    stored = _core.tensor(array.transpose(order), dtype=dtype, device=device)
    tensor = stored.permute([order.index(axis) for axis in range(array.ndim)]).clone()
    _core.evaluate()
    return tensor


def _on_host(tensor: Tensor) -> Tensor:
    host = tensor.detach().cpu()
    return host.float() if host.dtype == _core.bfloat16 else host
