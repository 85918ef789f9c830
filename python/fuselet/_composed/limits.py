"""The ranges of the number types."""

from __future__ import annotations

from fuselet import _core

_MANTISSA_AND_EXPONENT_BITS = {_core.bfloat16: (7, 8), _core.float32: (23, 8), _core.float64: (52, 11)}
_INTEGER_RANGES = {
    _core.uint8: (0, 2**8 - 1),
    _core.int32: (-(2**31), 2**31 - 1),
    _core.int64: (-(2**63), 2**63 - 1),
}


class finfo:
    """`eps` is the gap above 1, and `tiny` the least positive number that has full precision."""

    def __init__(self, type: _core.dtype = _core.float32) -> None:
        if type not in _MANTISSA_AND_EXPONENT_BITS:
            raise TypeError(f"finfo: expected a floating-point dtype, but got {type!r}")
        mantissa, exponent = _MANTISSA_AND_EXPONENT_BITS[type]
        bias = 2 ** (exponent - 1) - 1
        self.bits = 1 + exponent + mantissa
        self.eps: float = 2.0**-mantissa
        self.max: float = (2 - self.eps) * 2.0**bias
        self.min = -self.max
        self.tiny: float = 2.0 ** (1 - bias)
        self.smallest_normal = self.tiny


class iinfo:
    def __init__(self, type: _core.dtype) -> None:
        if type not in _INTEGER_RANGES:
            raise TypeError(f"iinfo: expected an integer dtype, but got {type!r}")
        self.bits = 8 * type.itemsize
        self.min, self.max = _INTEGER_RANGES[type]
