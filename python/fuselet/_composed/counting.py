"""Counts elements and their distinct values. Results' sizes depend on them, so inputs are evaluated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fuselet import _core
from fuselet._composed._common import method
from fuselet._core import Tensor


@method
def count_nonzero(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    return (input != 0).sum(dim)


def _extremes(input: Tensor) -> list[Any]:
    return list(_core.stack([input.min(), input.max()]).tolist()) if input.numel() else [0, -1]


@method
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, ... occurs, or the sum of its weights."""
    if input.ndim != 1 or input.is_floating_point() or (weights is not None and weights.shape != input.shape):
        raise RuntimeError(
            f"bincount: expected 1-d integers and as many weights, but got {input.dtype} {input.shape}"
        )
    lowest, highest = _extremes(input)
    if min(lowest, minlength) < 0:
        raise RuntimeError(
            f"bincount: elements and minlength must not be negative, but got {min(lowest, minlength)}"
        )
    amounts = _core.ones_like(input, dtype=_core.int64) if weights is None else weights.double()
    totals = amounts.new_zeros(max(highest + 1, minlength)).scatter_add(0, input, amounts)
    return totals.float() if weights is not None and weights.dtype == _core.float32 else totals


@method
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in equal bins from `min` to `max`, which if equal are the data's own. The rest is left out."""
    x = input.detach().flatten()
    if min == max and len(x):
        min, max = _extremes(x)
    if min == max:
        min, max = min - 1, max + 1
    if bins < 1 or not 0 < max - min < math.inf:
        raise RuntimeError(f"histc: expected some bins in a finite range, but got {bins} in [{min}, {max}]")
    wide = x.float() if x.dtype == _core.bfloat16 else x
    places = ((wide - min) * bins / (max - min)).clamp_max(bins - 1)
    counts = bincount(_core.where((wide >= min) & (wide <= max), places, bins).long(), minlength=bins)
    return counts[:bins].to(input.dtype)


def _rows(input: Tensor, dim: int | None) -> Tensor:
    """The elements, or the slices along `dim`, as the rows of a matrix."""
    if dim is None:
        return input.detach().reshape(input.numel(), 1)
    slices = input.detach().movedim(dim, 0)
    return slices.reshape(len(slices), math.prod(slices.shape[1:]))


def _runs(
    input: Tensor, dim: int | None, rows: Tensor, order: Tensor | None, inverse: bool, counts: bool
) -> Any:
    """Merges equal neighbours among `rows`, which are those of the input in `order`."""
    opens = _core.cat([rows.new_ones(min(len(rows), 1), dtype=_core.bool), (rows[1:] != rows[:-1]).any(1)])
    starts = opens.nonzero()[:, 0]
    firsts = starts if order is None else order[starts]
    results = [input.flatten()[firsts] if dim is None else input.index_select(dim, firsts)]
    if inverse:
        run = opens.cumsum(0) - 1
        run = run if order is None else run.scatter(0, order, run)
        results.append(run.view(input.shape) if dim is None else run)
    if counts:
        results.append(_core.cat([starts, starts.new_full((1,), len(rows))])[1:] - starts)
    return tuple(results) if inverse or counts else results[0]


@method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order."""
    rows = _rows(input, dim)
    if rows.shape[1] == 1:
        rows, order = rows.sort(0)
        return _runs(input, dim, rows, order[:, 0], return_inverse, return_counts)
    order = _core.arange(len(rows), device=rows.device)
    for column in reversed(rows.unbind(1)):
        order = order[column[order].argsort()]
    return _runs(input, dim, rows[order], order, return_inverse, return_counts)


@method
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _runs(input, dim, _rows(input, dim), None, return_inverse, return_counts)
