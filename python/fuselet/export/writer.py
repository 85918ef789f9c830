"""Collects ONNX nodes and constants. Most are never needed, so they stay light until the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from fuselet import _core
from fuselet._arrays import dtype_name
from fuselet._core import Tensor
from fuselet.export.tracing import FIXED_BATCH_HINT, ExportError, Node, Size, Varying

Operand = Node | str


class Call(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Writer:
    """Each method returns the name of the value that it adds."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.calls: list[Call] = []
        self.constants: dict[str, Tensor | NDArray[Any]] = {}
        self.names: dict[Node, str] = {}
        self.results: dict[Node, list[str]] = {}  # Of each routine, under its first result.
        self.batch = ""  # The batch size, as a vector of one int64.
        self._taken = set(reserved)
        self._transposes: dict[str, tuple[str, Sequence[int]]] = {}

    def name_of(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if operand not in self.names:
            self.names[operand] = self.constant(operand.value, None if operand.inputs else operand.name)
        return self.names[operand]

    def fresh_name(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{len(self._taken)}" if name == stem else f"{name}_"
        self._taken.add(name)
        return name

    def op(self, op: str, *inputs: Operand, **attributes: Any) -> str:
        return self.op_with_outputs(op, 1, *inputs, **attributes)[0]

    def op_with_outputs(self, op: str, count: int, /, *inputs: Operand, **attributes: Any) -> list[str]:
        outputs = [self.fresh_name(op.lower()) for _ in range(count)]
        self.calls.append(Call(op, [self.name_of(x) for x in inputs], outputs, attributes))
        return outputs

    def constant(self, value: Tensor | NDArray[Any], name: str | None = None) -> str:
        name = self.fresh_name(name or "constant")
        self.constants[name] = value
        return name

    def vector(self, node: Node) -> str:
        return self.constant(node.value.flatten(), node.name)

    def number(self, value: Any, like: Node) -> str:
        return self.constant(np.array(value, numpy_type(like.value.dtype)))

    def integers(self, sizes: Sequence[Size]) -> str:
        """An int64 vector, whose entries may depend on the batch size."""
        if not any(isinstance(size, Varying) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        if any(isinstance(size, Varying) and size.slope is None for size in sizes):
            raise ExportError(f"a size or number is not linear in the batch size; {FIXED_BATCH_HINT}")
        slopes, offsets = zip(
            *(size if isinstance(size, Varying) else (0, size) for size in sizes), strict=True
        )
        return self.op("Add", self.op("Mul", self.batch, self.integers(slopes)), self.integers(offsets))

    def integer(self, size: Size) -> str:
        return self.op("Squeeze", self.integers([size]))

    def cast(self, operand: Operand, dtype: _core.dtype) -> str:
        return self.op("Cast", operand, to=onnx_type(dtype))

    def expand(self, operand: Operand, shape: Sequence[Size]) -> str:
        if isinstance(operand, Node) and operand.shape == tuple(shape):
            return self.name_of(operand)
        return self.op("Expand", operand, self.integers(shape))

    def reshape(self, operand: Operand, shape: Sequence[Size]) -> str:
        if sum(isinstance(size, Varying) for size in shape) == 1:
            shape = [-1 if isinstance(size, Varying) else size for size in shape]
        return self.op("Reshape", operand, self.integers(shape))

    def transpose(self, operand: Operand, axes: Sequence[int]) -> str:
        """Two in a row become one, or none."""
        source, before = self._transposes.get(name := self.name_of(operand), (name, range(len(axes))))
        order = [before[axis] for axis in axes]
        if order == sorted(order):
            return source
        self._transposes[name := self.op("Transpose", source, perm=order)] = source, order
        return name


def numpy_type(dtype: _core.dtype) -> np.dtype[Any]:
    if dtype == _core.bfloat16:
        raise ExportError("bfloat16 cannot be exported: call float() on the net, and leave autocast")
    return np.dtype(dtype_name(dtype))


def onnx_type(dtype: _core.dtype) -> int:
    return int(helper.np_dtype_to_tensor_dtype(numpy_type(dtype)))
