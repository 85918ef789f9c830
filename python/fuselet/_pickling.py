"""Teaches `pickle` and `copy.deepcopy` the native types, and with them modules and optimizers."""

from __future__ import annotations

import copy
import copyreg
from typing import TYPE_CHECKING, Any

from fuselet import _core
from fuselet._arrays import dtype_name, host_array, memory_order, tensor_in_order
from fuselet._core import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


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
