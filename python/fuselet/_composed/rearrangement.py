"""Moves, repeats and joins elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from fuselet import _core
from fuselet._composed._common import axis_of, method
from fuselet._core import Tensor


def _listed(values: int | Sequence[int]) -> Sequence[int]:
    return values if isinstance(values, Sequence) else [values]


def _unpacked(arguments: tuple[Any, ...]) -> Sequence[Any]:
    """Either the arguments, or the one sequence that stands for them."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments


@method
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Shifts towards the end, and wraps around. Without `dims`, it rolls the flattened tensor."""
    if dims is None:
        return roll(input.flatten(), shifts, 0).view(input.shape)
    if isinstance(shifts, int) and isinstance(dims, int):
        return _core._roll(input, shifts, dims)
    if len(_listed(shifts)) != len(_listed(dims)):
        raise RuntimeError(f"roll: shifts {shifts} and dims {dims} differ in length")
    rolled = input.clone()
    for shift, dim in zip(_listed(shifts), _listed(dims), strict=True):
        rolled = _core._roll(rolled, shift, dim)
    return rolled


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    if len(dims) != 2 or len({axis_of("rot90", dim, input.ndim) for dim in dims}) != 2:
        raise RuntimeError(f"rot90: expected two different dimensions, but got {dims}")
    flipped = input.flip([[], [dims[1]], dims, [dims[0]]][k % 4])
    return flipped.transpose(*dims) if k % 2 else flipped


@method
def fliplr(input: Tensor) -> Tensor:
    return input.flip(1)


@method
def flipud(input: Tensor) -> Tensor:
    return input.flip(0)


@method
def ravel(input: Tensor) -> Tensor:
    return input.flatten()


@method
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return input.transpose(axis0, axis1)


@method
def tile(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    counts = _unpacked(dims)
    return input.repeat([1] * (input.ndim - len(counts)) + list(counts))


@method
def repeat_interleave(
    input: Tensor, repeats: int | Tensor, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeats each element in place. A tensor of counts is read, to find the size of the result."""
    if dim is None:
        input, dim = input.flatten(), 0
    axis, size = axis_of("repeat_interleave", dim, input.ndim), input.size(dim)
    if isinstance(repeats, Tensor):
        if repeats.is_floating_point() or repeats.ndim > 1 or repeats.numel() not in (1, size):
            raise RuntimeError(
                f"repeat_interleave: expected 1 or {size} integer counts, but got {repeats.shape}"
            )
        counts = repeats.expand(size)
        total, negative = _core.stack([counts.sum(), (counts < 0).sum()]).tolist()
    else:
        total, negative = size * repeats, repeats < 0
    if negative or output_size not in (None, total):
        raise RuntimeError(
            "repeat_interleave: counts must not be negative, and must add up to any output_size"
        )
    if isinstance(repeats, Tensor):
        positions = _core.arange(total, device=counts.device)
        return input.index_select(axis, _core._searchsorted(counts.cumsum(0), positions, True))
    before, after = input.shape[:axis], input.shape[axis + 1 :]
    return (
        input.unsqueeze(axis + 1).expand(*before, size, repeats, *after).clone().view(*before, total, *after)
    )


@method
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A copy of the windows along `dimension`, whose elements lie along a new last axis."""
    axis, length = axis_of("unfold", dimension, input.ndim), input.size(dimension)
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(f"unfold: windows of size {size} and step {step} do not fit in {length} elements")
    starts = _core.arange(0, length - size + 1, step, device=input.device)
    positions = starts[:, None] + _core.arange(size, device=input.device)
    windows = input.index_select(axis, positions.flatten()).unflatten(axis, positions.shape)
    return windows.movedim(axis + 1, -1)


@method
def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views: a number of nearly equal ones, or those between some positions."""
    axis, size = axis_of("tensor_split", dim, input.ndim), input.size(dim)
    cuts: Any = (
        indices_or_sections.tolist() if hasattr(indices_or_sections, "tolist") else indices_or_sections
    )
    if isinstance(cuts, Sequence):
        bounds = itertools.pairwise([0, *cuts, size])
        return tuple(input[(slice(None),) * axis + (slice(*pair),)] for pair in bounds)
    if not 1 <= cuts <= 2**24:
        raise RuntimeError(f"tensor_split: expected 1 to 2^24 sections, but got {cuts}")
    each, extra = divmod(size, cuts)
    return input.split([each + (i < extra) for i in range(cuts)], axis)


def broadcast_shapes(*shapes: Sequence[int]) -> _core.Size:
    if any(size < 0 for shape in shapes for size in shape):
        raise RuntimeError(f"broadcast_shapes: sizes must not be negative, but got {shapes}")
    sizes = [set(column) - {1} for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(options) > 1 for options in sizes):
        raise RuntimeError(f"shapes {', '.join(map(str, shapes))} do not broadcast together")
    return _core.Size(max(options, default=1) for options in reversed(sizes))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(tensor.expand(shape) for tensor in tensors)


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str = "ij") -> tuple[Tensor, ...]:
    """Expands each vector along an axis of its own. "xy" swaps the first two axes."""
    vectors = _unpacked(tensors)
    if indexing not in ("ij", "xy") or any(vector.ndim > 1 for vector in vectors):
        raise RuntimeError(f"meshgrid: expected vectors, and indexing 'ij' or 'xy', but got {indexing!r}")
    rank = len(vectors)
    grids = broadcast_tensors(*(x.view([x.numel()] + [1] * (rank - 1 - i)) for i, x in enumerate(vectors)))
    return tuple(grid.transpose(0, 1) for grid in grids) if indexing == "xy" and rank > 1 else grids


def atleast_1d(input: Tensor) -> Tensor:
    return input if input.ndim >= 1 else input[None]


def atleast_2d(input: Tensor) -> Tensor:
    return input if input.ndim >= 2 else atleast_1d(input)[None]


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return _core.cat(list(map(atleast_1d, tensors)), int(any(tensor.ndim > 1 for tensor in tensors)))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return _core.cat(list(map(atleast_2d, tensors)))


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return _core.cat([x if x.ndim > 1 else x.view(x.numel(), 1) for x in tensors], 1)


concat = concatenate = _core.cat
