"""PyTorch's older spellings, which many scripts still use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuselet import _core
from fuselet._composed._common import method
from fuselet._core import Tensor

_DTYPES = {
    "BoolTensor": _core.bool,
    "ByteTensor": _core.uint8,
    "IntTensor": _core.int32,
    "LongTensor": _core.int64,
    "BFloat16Tensor": _core.bfloat16,
    "FloatTensor": _core.float32,
    "DoubleTensor": _core.float64,
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class TensorType(type):
    """A class such as `LongTensor` or `cuda.FloatTensor`, which stands for a dtype on a device."""

    dtype: _core.dtype
    is_cuda: bool

    def __call__(cls, *sizes_or_data: Any) -> Tensor:
        return _construct(sizes_or_data, cls.dtype, "cuda" if cls.is_cuda else "cpu")

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, Tensor) and (x.dtype, x.is_cuda) == (cls.dtype, cls.is_cuda)


def _tensor_type(name: str, is_cuda: bool) -> TensorType:
    module = "fuselet.cuda" if is_cuda else "fuselet"
    return TensorType(name, (), {"dtype": _DTYPES[name], "is_cuda": is_cuda, "__module__": module})


def tensor_types(is_cuda: bool) -> list[TensorType]:
    return [_tensor_type(name, is_cuda) for name in _DTYPES]


BoolTensor, ByteTensor, IntTensor, LongTensor, BFloat16Tensor, FloatTensor, DoubleTensor = tensor_types(False)


def _construct(arguments: tuple[Any, ...], dtype: _core.dtype, device: _core.device | str) -> Tensor:
    """Whole numbers and a `Size` are sizes, and anything else is data."""
    if len(arguments) == 1 and hasattr(data := arguments[0], "__len__") and not isinstance(data, _core.Size):
        return _core.as_tensor(data, dtype, device)
    return _core.empty(*arguments or [0], dtype=dtype, device=device)


@method
def new(input: Tensor, *sizes_or_data: Any) -> Tensor:
    return _construct(sizes_or_data, input.dtype, input.device)


def _type(
    input: Tensor, dtype: _core.dtype | TensorType | str | None = None, non_blocking: bool = False
) -> Any:
    """Converts to a dtype, or to a class such as `FloatTensor` or its name. Alone, it gives that name."""
    if dtype is None:
        return f"fuselet.{'cuda.' * input.is_cuda}{_NAMES[input.dtype]}"
    if isinstance(dtype, str) and (name := dtype.rpartition(".")[2]) in _DTYPES:
        dtype = _tensor_type(name, ".cuda." in dtype)
    if isinstance(dtype, TensorType):
        device = input.device if input.is_cuda == dtype.is_cuda else "cuda" if dtype.is_cuda else "cpu"
        return input.to(device, dtype.dtype)
    if not isinstance(dtype, _core.dtype):
        raise TypeError(f"type: expected a dtype or one of {', '.join(_DTYPES)}, but got {dtype!r}")
    return input.to(dtype)


def _in_place(view: str) -> Callable[..., Tensor]:
    def change_shape(input: Tensor, *arguments: Any, **named: Any) -> Tensor:
        if input.requires_grad and (_core.is_grad_enabled() or not input.is_leaf):
            raise RuntimeError(f"{view}_: this tensor requires a gradient, so write x = x.{view}(...)")
        input.data = getattr(input.data, view)(*arguments, **named)
        return input

    return change_shape


@method
def resize_(input: Tensor, *sizes: Any) -> Tensor:
    """Keeps the first elements, in row-major order, and adds zeros. Views no longer follow it."""
    if input.requires_grad:
        raise RuntimeError("resize_: this tensor requires a gradient")
    shape = _core.empty(*sizes).shape
    if shape != input.shape:
        input.data = _core.constant_pad(input.flatten(), (0, shape.numel() - input.numel())).reshape(shape)
    return input


@method
def resize_as_(input: Tensor, tensor: Tensor) -> Tensor:
    return resize_(input, tensor.shape)


@method
def get_device(input: Tensor) -> int:
    """The GPU's number, or -1 on the CPU."""
    return (input.device.index or 0) if input.is_cuda else -1


@method
def pin_memory(input: Tensor) -> Tensor:
    """A speed hint that changes nothing: every upload goes through pinned memory."""
    return input


_METHODS: dict[str, Any] = {
    "is_sparse": False,
    "type": _type,
    "ndimension": Tensor.dim,
    "nelement": Tensor.numel,
}
_METHODS |= {f"{view}_": _in_place(view) for view in ("squeeze", "unsqueeze", "transpose", "t")}
for _name, _function in _METHODS.items():
    setattr(Tensor, _name, _function)


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    return data.detach().requires_grad_(requires_grad)
