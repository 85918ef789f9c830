"""Convolution, pooling and resizing, in ONNX's ops."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuselet import _core
from fuselet.export.tracing import FIXED_BATCH_HINT, ExportError, Node, Varying
from fuselet.export.writer import Operand, Writer
from fuselet.nn import functional as F


def windowed(w: Writer, node: Node) -> str | None:
    match node.op:
        case "conv" | "conv_transpose":
            return convolution(w, node)
        case "max_pool" | "avg_pool" if node.settings["adaptive"]:
            return _uneven_pool(w, node)
        case "max_pool":
            return w.op("MaxPool", *node.inputs, **_geometry(node), dilations=node.settings["dilation"])
        case "avg_pool":
            return _average_pool(w, node)
        case "resample":
            return _resample(w, node)
    return None


def convolution(w: Writer, node: Node, *bias: str) -> str:
    attributes = _geometry(node) | {"dilations": node.settings["dilation"], "group": node.settings["groups"]}
    if node.op == "conv":
        return w.op("Conv", *node.inputs, *bias, **attributes)
    front, overhang = node.settings["padding"], _overhang(node)
    back = [max(pair) for pair in zip(front, overhang, strict=True)]
    extra = [margin - reach for margin, reach in zip(back, overhang, strict=True)]
    return w.op(
        "ConvTranspose", *node.inputs, *bias, **attributes | {"pads": front + back}, output_padding=extra
    )


def winner_positions(w: Writer, winners: Node) -> str:
    """ONNX counts them through the whole batch, and we within one channel."""
    if winners.settings["adaptive"]:
        raise ExportError("the indices of an adaptive max pool with uneven windows cannot be exported")
    geometry = _geometry(winners) | {"dilations": winners.settings["dilation"]}
    _, positions = w.op_with_outputs("MaxPool", 2, *winners.inputs, **geometry)
    return w.op("Mod", positions, w.integers([math.prod(winners.settings["input"])]))


def _overhang(node: Node) -> list[int]:
    """How far the last window runs past the end of each axis."""
    columns = [node.settings[key] for key in ("input", "output", "kernel", "stride", "padding", "dilation")]
    if any(isinstance(column, Varying) for column in columns):
        raise ExportError(f"the windows of '{node.op}' depend on the batch size; {FIXED_BATCH_HINT}")
    return [
        (outputs - 1) * stride + (taps - 1) * gap + 1 - front - size
        for size, outputs, taps, stride, front, gap in zip(*columns, strict=True)
    ]


def _geometry(node: Node) -> dict[str, Any]:
    """The padding is symmetric, as runtimes like it, wherever that gives the same windows."""
    overhang, front, strides = _overhang(node), node.settings["padding"], node.settings["stride"]
    back = [
        margin if reach <= margin < reach + stride else max(reach, 0)
        for margin, reach, stride in zip(front, overhang, strides, strict=True)
    ]
    return {"kernel_shape": node.settings["kernel"], "strides": strides, "pads": front + back}


def _average_pool(w: Writer, node: Node) -> str:
    x: Operand = node.inputs[0]
    geometry, front = _geometry(node), node.settings["padding"]
    back = geometry["pads"][len(front) :]
    if divisor := node.settings["divisor"]:
        mean = w.op("AveragePool", x, **geometry, count_include_pad=1)
        return w.op("Mul", mean, w.number(math.prod(geometry["kernel_shape"]) / divisor, node))
    counts_padding = bool(node.settings["count_padding"]) and any(front)
    if counts_padding and back != front:  # With ceil_mode the padding counts, but not what lies past it.
        x, counts_padding = w.op("Pad", x, w.integers([0, 0, *front] * 2)), False
        geometry["pads"] = [0] * len(front) + [end - start for start, end in zip(front, back, strict=True)]
    return w.op("AveragePool", x, **geometry, count_include_pad=int(counts_padding))


def _uneven_pool(w: Writer, node: Node) -> str:
    """Adaptive pooling, an axis at a time."""
    x, rank = w.name_of(node.inputs[0]), len(node.shape)
    for axis, size, outputs in zip(
        range(2, rank), node.settings["input"], node.settings["output"], strict=True
    ):
        places = np.arange(outputs)[:, None]
        starts, ends = places * size // outputs, -(-(places + 1) * size // outputs)
        if node.op == "avg_pool":
            inside = (starts <= np.arange(size)) & (np.arange(size) < ends)
            x = _mix_along(w, x, node, axis, inside / (ends - starts))
        else:
            taps = np.minimum(starts + np.arange((ends - starts).max()), ends - 1)
            x = w.op(
                "ReduceMax",
                w.op("Gather", x, w.constant(taps), axis=axis),
                w.integers([axis + 1]),
                keepdims=0,
            )
    return x


def _resample(w: Writer, node: Node) -> str:
    """The op is a sparse matrix along each axis of a channels-last image. The usual ones become a Resize."""
    image, *tables = node.inputs
    starts, sources, weights = (table.value.cpu().numpy() for table in tables)
    rank, row, matrices = len(node.shape), 5 - len(node.shape), []  # Unused axes have a row each.
    for size, outputs in zip(image.value.shape[1:-1], node.value.shape[1:-1], strict=True):
        matrices.append(matrix := np.zeros((outputs, size)))
        for line in matrix:
            line[sources[starts[row] : starts[row + 1]]] = weights[starts[row] : starts[row + 1]]
            row += 1
    x = w.transpose(image, [0, rank - 1, *range(1, rank - 1)])
    if attributes := _resize_attributes(matrices):
        scales = np.array([1, 1, *(len(matrix) / matrix.shape[1] for matrix in matrices)], np.float32)
        x = w.op("Resize", x, "", w.constant(scales), **attributes)
    else:
        for axis, matrix in enumerate(matrices, 2):
            x = _mix_along(w, x, node, axis, matrix)
    return w.transpose(x, [0, *range(2, rank), 1])


def _resize_attributes(matrices: list[NDArray[Any]]) -> dict[str, Any] | None:
    def is_made_by(matrix: NDArray[Any], mode: str, align_corners: bool | None) -> bool:
        outputs, size = matrix.shape
        ours = F.interpolate(_core.eye(size)[None], outputs, mode=mode, align_corners=align_corners)
        return outputs % size == 0 and np.allclose(ours[0].numpy().T, matrix, atol=1e-6)

    for mode, align_corners, places in [
        ("nearest", None, "asymmetric"),
        ("linear", False, "half_pixel"),
        ("linear", True, "align_corners"),
    ]:
        # Runtimes interpolate linearly in two dimensions or three.
        if (mode == "nearest" or len(matrices) > 1) and all(
            is_made_by(m, mode, align_corners) for m in matrices
        ):
            return {"mode": mode, "coordinate_transformation_mode": places, "nearest_mode": "floor"}
    return None


def _mix_along(w: Writer, x: str, node: Node, axis: int, matrix: NDArray[Any]) -> str:
    """Multiplies one axis by a matrix (outputs, inputs)."""
    order = list(range(len(node.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    return w.transpose(w.op("MatMul", w.transpose(x, order), w.number(matrix.T, node)), order)
