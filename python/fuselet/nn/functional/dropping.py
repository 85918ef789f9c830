"""Dropout of elements, and of whole channels."""

from __future__ import annotations

from fuselet import _core
from fuselet._core import Tensor
from fuselet.nn.functional._common import result, widened


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """If `training`, zeroes each element with probability `p` and scales the others by 1 / (1 - p)."""
    output = _core.dropout(input, p, training)
    return input.copy_(output) if inplace and output is not input else output


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels of (N, C, L) or (C, L)."""
    return _drop_channels("dropout1d", input, {2: 1, 3: 1}, p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels of (N, C, H, W). As in PyTorch, three axes mean (N, C, L) and two mean (N, C)."""
    return _drop_channels("dropout2d", input, {2: 0, 3: 1, 4: 2}, p, training, inplace)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    return _drop_channels("dropout3d", input, {4: 3, 5: 3}, p, training, inplace)


def _drop_channels(
    name: str, input: Tensor, spatial_axes_by_rank: dict[int, int], p: float, training: bool, inplace: bool
) -> Tensor:
    x = widened(name, input)
    if (spatial := spatial_axes_by_rank.get(x.ndim)) is None:
        ranks = " or ".join(map(str, spatial_axes_by_rank))
        raise ValueError(f"{name}: expected {ranks} dimensions, but got shape {x.shape}")
    factors = _core.dropout(x.new_ones(x.shape[: x.ndim - spatial]), p, training)
    if not (training and p):
        return input
    return result(input, x * factors.reshape(*factors.shape, *[1] * spatial), inplace)
