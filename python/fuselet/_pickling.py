"""Teaches `pickle` and `copy.deepcopy` the native types, and with them modules and optimizers."""

from __future__ import annotations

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
    host = tensor.detach().cpu()
    return (host.float() if host.dtype == _core.bfloat16 else host).numpy()


def _named_dtype(name: str) -> _core.dtype:
    dtype: _core.dtype = getattr(_core, name)
    return dtype


def _rebuild_tensor(array: NDArray[Any], dtype: _core.dtype, device: _core.device, tracked: bool) -> Tensor:
    return _core.tensor(array, dtype=dtype, device=device, requires_grad=tracked)


copyreg.pickle(_core.dtype, lambda dtype: (_named_dtype, (dtype_name(dtype),)))
copyreg.pickle(_core.device, lambda device: (_core.device, (str(device),)))
copyreg.pickle(Tensor, lambda t: (_rebuild_tensor, (host_array(t), t.dtype, t.device, t.requires_grad)))
