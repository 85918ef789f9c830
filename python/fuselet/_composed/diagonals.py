"""Reads and writes the diagonals of matrices."""

from __future__ import annotations

from fuselet._composed._common import axis_of, method
from fuselet._core import Tensor


@method
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view, whose last axis runs along the diagonal. A positive `offset` is above the main one."""
    if axis_of("diagonal", dim1, input.ndim) == axis_of("diagonal", dim2, input.ndim):
        raise RuntimeError(f"diagonal: dimensions {dim1} and {dim2} must differ")
    matrices = input.movedim((dim1, dim2), (-2, -1))
    *batch, rows, columns = matrices.shape
    length = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset if offset >= 0 else -offset * columns
    return matrices.view([*batch, rows * columns])[..., start : start + length * (columns + 1) : columns + 1]


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices that have the last axis on a diagonal."""
    side = input.size(-1) + abs(offset)
    matrices = input.new_zeros(*input.shape[:-1], side, side)
    diagonal(matrices, offset, -2, -1).copy_(input)
    return matrices.movedim((-2, -1), (dim1, dim2))


@method
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix from a vector, or a vector from a matrix."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, but got shape {input.shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@method
def trace(input: Tensor) -> Tensor:
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got shape {input.shape}")
    return diagonal(input).sum()


@method
def fill_diagonal_(input: Tensor, fill_value: float) -> Tensor:
    if input.ndim != 2:
        raise RuntimeError(f"fill_diagonal_: expected a matrix, but got shape {input.shape}")
    diagonal(input).fill_(fill_value)
    return input
