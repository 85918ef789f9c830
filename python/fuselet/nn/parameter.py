"""The tensors that a module learns."""

from __future__ import annotations

from typing import Any

from fuselet import _core
from fuselet._core import Tensor


class Parameter(Tensor):
    """A tensor that registers itself with the module that it is assigned to. It shares `data`'s values."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if not isinstance(data, Tensor | None):
            raise TypeError(f"a Parameter is made from a fuselet tensor, but got {type(data)}")
        super().__init__(_core.empty(0) if data is None else data)
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self), (self.detach(), self.requires_grad), vars(self)
