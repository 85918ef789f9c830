"""Makes tensors out of the engine's ranges, and out of other tensors."""

from __future__ import annotations

from fuselet import _core
from fuselet._composed.rearrangement import atleast_2d, meshgrid
from fuselet._core import Tensor


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: _core.dtype | None = None,
    device: _core.device | str | None = None,
) -> Tensor:
    return (base ** _core.linspace(start, end, steps, dtype=_core.float64, device=device)).to(
        dtype or _core.float32
    )


def tril_indices(row: int, col: int, offset: int = 0, *, device: _core.device | str = "cpu") -> Tensor:
    """(2, count) rows and columns."""
    return _core.ones(row, col, dtype=_core.bool).tril(offset).nonzero().T.to(device)


def triu_indices(row: int, col: int, offset: int = 0, *, device: _core.device | str = "cpu") -> Tensor:
    """(2, count) rows and columns."""
    return _core.ones(row, col, dtype=_core.bool).triu(offset).nonzero().T.to(device)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector."""
    return _core.stack([grid.flatten() for grid in meshgrid(tensors)], 1).squeeze(1)


def block_diag(*tensors: Tensor) -> Tensor:
    blocks = list(map(atleast_2d, tensors))
    if any(block.ndim > 2 for block in blocks):
        raise RuntimeError(f"block_diag: expected matrices, but got shapes {[x.shape for x in tensors]}")
    rows, left, width = [], 0, sum(block.shape[1] for block in blocks)
    for block in blocks:
        rows.append(_core.constant_pad(block, (left, width - left - block.shape[1])))
        left += block.shape[1]
    return _core.cat(rows)
