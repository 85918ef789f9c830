"""Puts back together what the engine records as several ops, since runtimes have one kernel for it."""

from __future__ import annotations

from fuselet import _core
from fuselet.export.tracing import Node, Size
from fuselet.export.windows import convolution, winner_positions
from fuselet.export.writer import Writer


def idiom(w: Writer, node: Node) -> str | None:
    match node:
        case Node("add", [Node("conv" | "conv_transpose") as conv, bias]) if _is_per_channel(bias, conv):
            return convolution(w, conv, w.vector(bias))
        case Node("add", [Node("matmul", operands, settings, (_, _)) as rows, bias]) if _is_per_channel(
            bias, rows
        ):
            first, second = settings["transposes"]
            return w.op("Gemm", *operands, w.vector(bias), transA=first, transB=second)
        case Node("mul_add" | "mul", [Node("sub", [x, mean]), scale, *bias]) if (
            x.value.is_floating_point() and all(_is_per_channel(vector, x) for vector in (mean, scale, *bias))
        ):
            ones = _core.ones_like(scale.value).flatten()
            shift = w.vector(bias[0]) if bias else w.constant(ones * 0)
            vectors = w.vector(scale), shift, w.vector(mean), w.constant(ones)
            return w.op("BatchNormalization", x, *vectors, epsilon=0.0)
        case Node("where", [Node("less", [zero, x]), same, Node("mul", [also, slope])]) if (
            x is same is also and _number(zero) == 0 and _number(slope) is not None
        ):
            return w.op("LeakyRelu", x, alpha=_number(slope))
        case Node("maximum", [Node("mul", [x, slope]), same]) if x is same and 0 < (_number(slope) or 0) <= 1:
            return w.op("LeakyRelu", x, alpha=_number(slope))
        case Node("minimum", [Node("maximum", [x, low]), high]) if None not in (_number(low), _number(high)):
            return w.op("Clip", x, low, high)
        case Node("div", [Node("exp", [shifted]) as powers, Node("sum", [same], {"axes": [axis]})]) if (
            powers is same and (source := _below_largest(shifted, axis))
        ):
            return w.op("Softmax", source, axis=axis)
        case Node("sub", [shifted, Node("log", [Node("sum", [Node("exp", [same])], {"axes": [axis]})])]) if (
            shifted is same and (source := _below_largest(shifted, axis))
        ):
            return w.op("LogSoftmax", source, axis=axis)
        case Node("mean", [x], {"axes": axes}, (_, _, *sizes)) if (
            min(axes) >= 2 and set(sizes) == {1} and _is_single(x)
        ):
            return w.op("GlobalAveragePool", x)
        case Node("concat", pieces, {"axis": axis}) if any(map(_is_filling, pieces)):
            return _padding(w, pieces, axis)
        case Node("cast", [x]) if node.value.dtype == _core.int64 and (winners := _winners_behind(x)):
            return winner_positions(w, winners)
    return None


def _is_per_channel(vector: Node, x: Node) -> bool:
    rank = len(x.shape)
    aligned = (1,) * (rank - len(vector.shape)) + vector.shape
    return vector.op == "constant" and rank >= 2 and aligned == (1, x.shape[1], *[1] * (rank - 2))


def _is_single(node: Node) -> bool:
    """Runtimes have most of their fused kernels for float32 alone."""
    return node.value.dtype == _core.float32


def _number(node: Node) -> float | None:
    return float(node.value) if node.op == "constant" and not node.shape and _is_single(node) else None


def _below_largest(node: Node, axis: int) -> Node | None:
    match node:
        case Node("sub", [x, Node("max", [same], {"axes": [along]})]) if x is same and along == axis:
            return x
    return None


def _is_filling(node: Node) -> bool:
    return node.op == "argument" and isinstance(node.settings["value"], float)


def _padding(w: Writer, pieces: list[Node], axis: int) -> str | None:
    """One tensor between borders of one number."""
    inner = [i for i, piece in enumerate(pieces) if not _is_filling(piece)]
    borders = [piece for piece in pieces if _is_filling(piece)]
    if len(inner) != 1 or len({piece.settings["value"] for piece in borders}) > 1:
        return None
    before, x, after = pieces[: inner[0]], pieces[inner[0]], pieces[inner[0] + 1 :]
    if max(len(before), len(after)) > 1:
        return None
    margins: list[Size] = [0] * (2 * len(x.shape))
    for place, side in ((axis, before), (axis + len(x.shape), after)):
        margins[place] = side[0].shape[axis] if side else 0
    return w.op("Pad", x, w.integers(margins), w.number(borders[0].settings["value"], x))


def _winners_behind(node: Node) -> Node | None:
    """A max pool's indices are floating-point arithmetic on its winning taps, which nothing else reads."""
    while node.op in ("cast", "add", "sub", "div", "floor", "mul_add") and node.value.is_floating_point():
        node = node.inputs[0]
    return node if node.op == "max_pool_winners" else None
