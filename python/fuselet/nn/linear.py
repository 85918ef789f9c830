"""The fully connected layer."""

from __future__ import annotations

from fuselet import _core
from fuselet._core import Tensor, linear
from fuselet.nn import init
from fuselet.nn._arguments import settings
from fuselet.nn.module import Device, Module
from fuselet.nn.parameter import Parameter


class Affine(Module):
    """A layer with a weight and an optional bias, both drawn as PyTorch draws them."""

    bias: Parameter | None

    def __init__(
        self, weight_shape: tuple[int, ...], bias_size: int | None, device: Device, dtype: _core.dtype | None
    ) -> None:
        super().__init__()
        self.weight = Parameter(_core.empty(weight_shape, device=device, dtype=dtype))
        bias = None if bias_size is None else Parameter(_core.empty(bias_size, device=device, dtype=dtype))
        self.register_parameter("bias", bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.fan_in_uniform_(self.weight, self.bias)


class Linear(Affine):
    """`x @ weight.T + bias`, from (..., in_features) to (..., out_features)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        self.in_features = in_features
        self.out_features = out_features
        super().__init__((out_features, in_features), out_features if bias else None, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{settings(self, 'in_features', 'out_features')}, bias={self.bias is not None}"
