"""Nonlinearities. `inplace=True` overwrites the input as in PyTorch, but gains nothing here."""

from __future__ import annotations

from typing import ClassVar

from fuselet import _core
from fuselet._core import Tensor, log_softmax, relu, sigmoid, softmax, tanh
from fuselet.nn import functional as F, init
from fuselet.nn._arguments import settings
from fuselet.nn.module import Device, Module
from fuselet.nn.parameter import Parameter


class _MaybeInPlace(Module):
    _function: ClassVar[staticmethod[[Tensor, bool], Tensor]]

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, inplace=False)


class ReLU(_MaybeInPlace):
    def forward(self, input: Tensor) -> Tensor:
        return Tensor.relu_(input) if self.inplace else relu(input)


class ReLU6(_MaybeInPlace):
    _function = staticmethod(F.relu6)


class SELU(_MaybeInPlace):
    _function = staticmethod(F.selu)


class SiLU(_MaybeInPlace):
    _function = staticmethod(F.silu)


class Mish(_MaybeInPlace):
    _function = staticmethod(F.mish)


class Hardsigmoid(_MaybeInPlace):
    _function = staticmethod(F.hardsigmoid)


class Hardswish(_MaybeInPlace):
    _function = staticmethod(F.hardswish)


class LeakyReLU(Module):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope = negative_slope
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "negative_slope", inplace=False)


class PReLU(Module):
    """A leaky ReLU that learns its slope: one for all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.init = init
        self.weight = Parameter(_core.empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return settings(self, "num_parameters")


class ELU(Module):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha = alpha
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "alpha", inplace=False)


class CELU(ELU):
    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class Threshold(Module):
    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__()
        self.threshold = threshold
        self.value = value
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "threshold", "value", inplace=False)


class Softshrink(Module):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)

    def extra_repr(self) -> str:
        return str(self.lambd)


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Hardtanh(Module):
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.min_val = min_val
        self.max_val = max_val
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "min_val", "max_val", inplace=False)


class Softplus(Module):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return settings(self, "beta", "threshold")


class Step(Module):
    """1 above `threshold` and 0 elsewhere, as in the perceptron. Its gradient is zero."""

    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.step(input, self.threshold)

    def extra_repr(self) -> str:
        return settings(self, threshold=0)


class Constant(Module):
    """`value` everywhere, whatever the input. Its gradient is zero."""

    def __init__(self, value: float = 1.0) -> None:
        super().__init__()
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.constant(input, self.value)

    def extra_repr(self) -> str:
        return settings(self, "value")


class Softsign(Module):
    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class LogSigmoid(Module):
    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Sigmoid(Module):
    def forward(self, input: Tensor) -> Tensor:
        return sigmoid(input)


class Tanh(Module):
    def forward(self, input: Tensor) -> Tensor:
        return tanh(input)


class _AlongAxis(Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def extra_repr(self) -> str:
        return settings(self, "dim")


class Softmax(_AlongAxis):
    def forward(self, input: Tensor) -> Tensor:
        return softmax(input, self.dim)


class Softmin(_AlongAxis):
    def forward(self, input: Tensor) -> Tensor:
        return F.softmin(input, self.dim)


class Softmax2d(Module):
    """Over the channels of (N, C, H, W) or (C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        return softmax(input, -3)


class LogSoftmax(_AlongAxis):
    def forward(self, input: Tensor) -> Tensor:
        return log_softmax(input, self.dim)


class GLU(_AlongAxis):
    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class Maxout(_AlongAxis):
    """The largest of each `pieces` neighbouring features or channels, which divides their number."""

    def __init__(self, pieces: int, dim: int = 1) -> None:
        super().__init__(dim)
        self.pieces = pieces

    def forward(self, input: Tensor) -> Tensor:
        return F.maxout(input, self.pieces, self.dim)

    def extra_repr(self) -> str:
        return settings(self, "pieces", "dim")
