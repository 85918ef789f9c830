"""Each op of the recorded graph, in ONNX's ops."""

from __future__ import annotations

import math

from fuselet import _core
from fuselet.export import windows
from fuselet.export.routines import routine
from fuselet.export.tracing import FIXED_BATCH_HINT, RANDOM_OPS, ExportError, Node, Varying
from fuselet.export.writer import Writer

_SAME = (
    "neg abs sign relu floor ceil round sqrt exp log sin cos tanh sigmoid erf add sub mul div pow equal less"
)
_ELEMENTWISE = {op: op.capitalize() for op in _SAME.split()} | {
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
}
_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "product": "Prod", "max": "Max", "min": "Min"}


def primitive(w: Writer, node: Node) -> str:
    if node.op in _ELEMENTWISE:
        return w.op(_ELEMENTWISE[node.op], *node.inputs)
    if node.op in _REDUCTIONS:
        return w.op(f"Reduce{_REDUCTIONS[node.op]}", *node.inputs, w.integers(node.settings["axes"]))
    if name := _formula(w, node) or _rearrangement(w, node) or windows.windowed(w, node) or routine(w, node):
        return name
    if node.op in RANDOM_OPS:
        raise ExportError(
            f"the net draws random numbers ('{node.op}') in evaluation mode; pass the noise in as an input"
        )
    raise ExportError(f"the op '{node.op}', whose result has shape {node.value.shape}, cannot be exported")


def _formula(w: Writer, node: Node) -> str | None:
    dtype = node.value.dtype
    match node.op, node.inputs:
        case "argument", _:
            value = node.settings["value"]
            number = w.cast(w.integer(value), dtype) if isinstance(value, Varying) else w.number(value, node)
            return w.expand(number, node.shape) if node.shape else number
        case "count", _:
            length = next(size for size in node.shape if size != 1)
            return w.reshape(w.op("Range", *map(w.integer, (0, length, 1))), node.shape)
        case "cast", [x]:
            return w.expand(x, node.shape) if x.value.dtype == dtype else w.cast(x, dtype)
        case "check", [_, value, _]:  # The runtime checks its own indices.
            return w.expand(value, node.shape)
        case "where", [condition, *choices] if dtype == _core.bool:  # Runtimes lack a Where of bools.
            return w.cast(w.op("Where", condition, *(w.cast(x, _core.int32) for x in choices)), dtype)
        case "where", inputs:
            return w.op("Where", *inputs)
        case "mul_add", [a, b, c]:
            return w.op("Add", w.op("Mul", a, b), c)
        case "not_equal", inputs:
            return w.op("Not", w.op("Equal", *inputs))
        case "bit_not" | "bit_and" | "bit_or" | "bit_xor", inputs:
            return w.op(("" if dtype == _core.bool else "Bitwise") + node.op[4:].capitalize(), *inputs)
        case "rsqrt", [x]:
            return w.op("Reciprocal", w.op("Sqrt", x))
        case "expm1", [x]:
            return w.op("Sub", w.op("Exp", x), w.number(1, x))
        case "log1p", [x]:
            return w.op("Log", w.op("Add", x, w.number(1, x)))
        case "trunc", [x]:
            return w.op("Mul", w.op("Sign", x), w.op("Floor", w.op("Abs", x)))
        case "gate", [grad, y]:
            return w.op("Where", w.op("LessOrEqual", y, w.number(0, y)), w.number(0, grad), grad)
        case "floor_div" | "remainder", [a, b] if dtype.is_floating_point:
            quotient = w.op("Floor", w.op("Div", a, b))
            return quotient if node.op == "floor_div" else w.op("Sub", a, w.op("Mul", quotient, b))
        case "floor_div" | "remainder", [a, b]:
            remainder = w.op("Mod", a, b)
            return remainder if node.op == "remainder" else w.op("Div", w.op("Sub", a, remainder), b)
        case "atan2", [y, x]:
            zero = w.number(0, x)
            turn = w.op("Where", w.op("Less", y, zero), w.number(-math.pi, x), w.number(math.pi, x))
            angle = w.op("Atan", w.op("Where", w.op("Equal", y, zero), zero, w.op("Div", y, x)))
            return w.op("Add", angle, w.op("Where", w.op("Less", x, zero), turn, zero))
        case "variance", [x]:
            axes = w.integers(node.settings["axes"])
            deviation = w.op("Sub", x, w.op("ReduceMean", x, axes))
            return w.op("ReduceMean", w.op("Mul", deviation, deviation), axes)
        case "argmax" | "argmin", [x]:
            return w.op(f"Arg{node.op[3:].capitalize()}", x, axis=node.settings["axes"][0])
        case "matmul", operands:
            flips = node.settings["transposes"]
            if len(node.shape) == 2:
                return w.op("Gemm", *operands, transA=flips[0], transB=flips[1])
            pairs = zip(operands, flips, strict=True)
            return w.op("MatMul", *(w.transpose(x, (0, 2, 1)) if flip else x for x, flip in pairs))
    return None


def _rearrangement(w: Writer, node: Node) -> str | None:
    axis, step = node.settings.get("axis", 0), node.settings.get("step", 1)
    if isinstance(step, Varying):
        raise ExportError(f"a slice's step depends on the batch size; {FIXED_BATCH_HINT}")
    match node.op, node.inputs:
        case "reshape", [x]:
            return w.reshape(x, node.shape)
        case "permute", [x]:
            return w.transpose(x, node.settings["axes"])
        case "concat", pieces:
            return w.op("Concat", *pieces, axis=axis)
        case "slice", [x]:
            start = w.integers([node.settings["start"]])
            end = w.op("Add", start, w.op("Mul", w.integers([node.shape[axis]]), w.integers([step])))
            return w.op("Slice", x, start, end, w.integers([axis]), w.integers([step]))
        case "slice_replace" | "slice_add", [base, items]:
            counted = w.op("Range", *map(w.integer, (0, items.shape[axis], 1)))
            places = w.op("Add", w.op("Mul", counted, w.integer(step)), w.integer(node.settings["start"]))
            aligned = w.reshape(places, [-1] + [1] * (len(items.shape) - axis - 1))
            return _scatter(w, node, base, aligned, items)
        case "scatter" | "scatter_add", [table, index, items]:
            return _scatter(w, node, table, index, items)
        case "flip", [x, _]:
            before_first = -(2**63)
            return w.op("Slice", x, *(w.integers([n]) for n in (-1, before_first, axis, -1)))
        case "gather", [table, index]:
            others = [i for i in range(len(node.shape)) if i != axis]
            if (
                len(index.shape) == len(node.shape)
                and index.shape[axis] == node.shape[axis]
                and all(index.shape[i] == 1 and table.shape[i] == node.shape[i] for i in others)
            ):
                places = w.vector(index) if index.op == "constant" else w.reshape(index, [-1])
                return w.op("Gather", table, places, axis=axis)
            return w.op("GatherElements", table, w.expand(index, node.shape), axis=axis)
    return None


def _scatter(w: Writer, node: Node, table: Node, index: Node | str, items: Node) -> str:
    reduction = "add" if node.op.endswith("add") else "none"
    places = w.expand(index, items.shape)
    return w.op("ScatterElements", table, places, items, axis=node.settings["axis"], reduction=reduction)
