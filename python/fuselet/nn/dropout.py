"""Dropout of elements, and of whole channels."""

from __future__ import annotations

from typing import ClassVar

from fuselet._core import Tensor
from fuselet.nn import functional as F
from fuselet.nn._arguments import settings
from fuselet.nn.module import Module


class _DropoutNd(Module):
    """In training, zeroes with probability `p` and scales the rest by 1 / (1 - p)."""

    _function: ClassVar[staticmethod[[Tensor, float, bool, bool], Tensor]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"the dropout probability must be between 0 and 1, but got {p}")
        super().__init__()
        self.p = p
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return settings(self, "p", "inplace")


class Dropout(_DropoutNd):
    _function = staticmethod(F.dropout)


class Dropout1d(_DropoutNd):
    _function = staticmethod(F.dropout1d)


class Dropout2d(_DropoutNd):
    _function = staticmethod(F.dropout2d)


class Dropout3d(_DropoutNd):
    _function = staticmethod(F.dropout3d)
