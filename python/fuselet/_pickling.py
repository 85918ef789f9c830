"""Teaches `pickle` and `copy.deepcopy` the native types, and with them modules and optimizers."""

from __future__ import annotations

import copy
import copyreg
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


def _named_dtype(name: str) -> _core.dtype:
    dtype: _core.dtype = getattr(_core, name)
    return dtype


def _rebuild_tensor(
    array: NDArray[Any],
    dtype: _core.dtype,
    device: _core.device,
    tracked: bool,
    order: list[int] | None = None,
) -> Tensor:
    return tensor_in_order(array, order, dtype, device).requires_grad_(tracked)


def _reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    host = tensor.detach().cpu()
    parts = host_array(host), tensor.dtype, tensor.device, tensor.requires_grad, memory_order(host)
    return _rebuild_tensor, parts, vars(tensor) or None


def _rebuild_generator(state: Tensor) -> _core.Generator:
    return _core.Generator().set_state(state)


def _deep_copy(tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    """Stays on the tensor's device and evaluates nothing. As in PyTorch, a parameter loses its gradient."""
    twin = memo[id(tensor)] = copy.copy(tensor)
    twin.data = tensor.detach().clone()
    vars(twin).update(copy.deepcopy(vars(tensor), memo))
    if type(tensor) is Tensor and tensor.is_leaf:
        twin.grad = copy.deepcopy(tensor.grad, memo)
    return twin


Tensor.__deepcopy__ = _deep_copy  # type: ignore[attr-defined]
copyreg.pickle(_core.Generator, lambda generator: (_rebuild_generator, (generator.get_state(),)))
copyreg.pickle(_core.dtype, lambda dtype: (_named_dtype, (dtype_name(dtype),)))
copyreg.pickle(_core.device, lambda device: (_core.device, (str(device),)))
copyreg.pickle(Tensor, _reduce_tensor)
