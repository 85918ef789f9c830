"""PyTorch's second names for ops, most of which come from NumPy."""

from fuselet import _core

absolute, negative, multiply, subtract = _core.abs, _core.neg, _core.mul, _core.sub
divide = true_divide = _core.div
arccos, arcsin, arctan, arctan2 = _core.acos, _core.asin, _core.atan, _core.atan2
greater, greater_equal, less, less_equal, not_equal = _core.gt, _core.ge, _core.lt, _core.le, _core.ne
moveaxis, swapdims = _core.movedim, _core.transpose
