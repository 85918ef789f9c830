"""Layers that extend a tensor past its edges."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from fuselet._core import Tensor
from fuselet.nn._arguments import Sizes, settings
from fuselet.nn.functional import pad
from fuselet.nn.module import Module


class _Pad(Module):
    """Extends the last axes of (N, C, ...). `padding` is one size, or (left, right, top, bottom, ...)."""

    _axes: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = tuple(padding) if isinstance(padding, Iterable) else (padding,) * 2 * self._axes
        if len(self.padding) != 2 * self._axes:
            raise ValueError(f"padding must be one or {2 * self._axes} integers, but got {padding!r}")

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class ZeroPad1d(_Pad):
    _axes = 1


class ZeroPad2d(_Pad):
    _axes = 2


class ZeroPad3d(_Pad):
    _axes = 3


class ConstantPad1d(_ConstantPad):
    _axes = 1


class ConstantPad2d(_ConstantPad):
    _axes = 2


class ConstantPad3d(_ConstantPad):
    _axes = 3


class ReflectionPad1d(_Pad):
    _axes, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    _axes, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    _axes, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    _axes, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    _axes, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    _axes, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    _axes, _mode = 1, "circular"


class CircularPad2d(_Pad):
    _axes, _mode = 2, "circular"


class CircularPad3d(_Pad):
    _axes, _mode = 3, "circular"
