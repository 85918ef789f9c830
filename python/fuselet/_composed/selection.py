"""Finds, reads and writes elements by mask, position or value."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet import _core
from fuselet._composed._common import axis_of, method, with_in_place
from fuselet._composed.rearrangement import atleast_1d, broadcast_shapes, broadcast_tensors
from fuselet._core import Tensor


def _require_mask(op: str, mask: Tensor) -> None:
    if mask.dtype != _core.bool:
        raise RuntimeError(f"{op}: expected a bool mask, but got {mask.dtype}")


@method
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector, whose length depends on the mask, so this evaluates that."""
    _require_mask("masked_select", mask)
    input, mask = broadcast_tensors(input, mask)
    return input.flatten()[mask.flatten()]


@with_in_place
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Puts the first elements of `source` where the mask is set."""
    _require_mask("masked_scatter", mask)
    input, mask = broadcast_tensors(input, mask)
    places = mask.flatten().nonzero()[:, 0]
    if len(places) > source.numel():
        raise RuntimeError(f"masked_scatter: the mask takes {len(places)} elements, but got {source.numel()}")
    return input.flatten().scatter(0, places, source.flatten()).view(input.shape)


@method
def argwhere(input: Tensor) -> Tensor:
    return input.nonzero()


@method
def take(input: Tensor, index: Tensor) -> Tensor:
    """Elements of the flattened tensor."""
    if index.dtype != _core.int64:
        raise RuntimeError(f"take: expected int64 indices, but got {index.dtype}")
    return input.flatten()[index].clone()


@method
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, where the other axes broadcast."""
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim: shapes {input.shape} and {indices.shape} differ in length")
    axis = axis_of("take_along_dim", dim, input.ndim)
    others = broadcast_shapes(*(x.shape[:axis] + x.shape[axis + 1 :] for x in (input, indices)))
    shape = [*others[:axis], -1, *others[axis:]]
    return input.expand(shape).gather(axis, indices.expand(shape))


def _spread(op: str, input: Tensor, dim: int, index: Tensor, source: Tensor | None = None) -> Tensor:
    """A vector of positions along `dim`, as the index of a scatter of whole slices."""
    axis, shape = axis_of(op, dim, input.ndim), list(atleast_1d(input).shape)
    shape[axis] = index.numel()
    if index.ndim > 1:
        raise IndexError(f"{op}: expected a 1-d index, but got shape {index.shape}")
    if source is not None and list(atleast_1d(source).shape) != shape:
        raise RuntimeError(f"{op}: expected a source of shape {tuple(shape)}, but got {source.shape}")
    return index.view([index.numel()] + [1] * (len(shape) - 1 - axis)).expand(shape)


@with_in_place
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    places = _spread("index_add", input, dim, index, source)
    return input.scatter_add(dim, places, source if alpha == 1 else alpha * source)


@with_in_place
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return input.scatter(dim, _spread("index_copy", input, dim, index, source), source)


@with_in_place
def index_fill(input: Tensor, dim: int, index: Tensor, value: float | Tensor) -> Tensor:
    chosen = _core.zeros(input.size(dim), dtype=_core.bool, device=input.device)
    chosen[index] = True
    trailing = input.ndim - 1 - axis_of("index_fill", dim, input.ndim)
    return input.masked_fill(chosen.view([len(chosen)] + [1] * trailing), value)


@with_in_place
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values` on a copy. With `accumulate`, repeated positions all add to it."""
    if accumulate:
        places = _core.arange(input.numel(), device=input.device).view(input.shape)[tuple(indices)]
        return (
            input.flatten()
            .scatter_add(0, places.flatten(), values.expand_as(places).flatten())
            .view(input.shape)
        )
    result = input.clone()
    result[tuple(indices)] = values
    return result


@with_in_place
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Combines the elements that land on each position by "sum", "mean", "amax" or "amin"."""
    if reduce not in ("sum", "mean", "amax", "amin"):
        raise ValueError(
            f"scatter_reduce: reduce must be 'sum', 'mean', 'amax' or 'amin', but got {reduce!r}"
        )
    arrivals = _core.zeros_like(input, dtype=_core.int64).scatter_add(
        dim, index, _core.ones_like(index).long()
    )
    counts_itself = (arrivals == 0) | include_self
    if reduce in ("amax", "amin"):
        return _scatter_extreme(
            input, dim, index, src[tuple(map(slice, index.shape))], counts_itself, reduce == "amin"
        )
    total = _core.where(counts_itself, input, 0).scatter_add(dim, index, src)
    if reduce == "sum":
        return total
    return total.div(
        (arrivals + counts_itself).to(total.dtype),
        rounding_mode=None if total.is_floating_point() else "floor",
    )


def _scatter_extreme(
    input: Tensor, dim: int, index: Tensor, src: Tensor, counts_itself: Tensor, least: bool
) -> Tensor:
    # The last write wins. NaN sorts last, so a minimum goes by an order-reversing map.
    own, others = input.detach(), src.detach()
    order = (
        (-others if others.is_floating_point() else ~others).argsort(dim) if least else others.argsort(dim)
    )
    best = own.scatter(dim, index.gather(dim, order), others.gather(dim, order))
    best = _core.where(counts_itself, best.minimum(own) if least else best.maximum(own), best)
    if not (input.requires_grad or src.requires_grad):
        return best
    # Ties share the gradient, through a term whose value is zero.
    stays, wins = counts_itself & (own == best), others == best.gather(dim, index)
    winners = stays.to(best.dtype).scatter_add(dim, index, wins.to(best.dtype))
    zero = _core.where(stays & own.isfinite(), input - own, 0)
    zero = zero.scatter_add(dim, index, _core.where(wins & others.isfinite(), src - others, 0))
    return best + zero / winners.clamp_min(1)


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go along the last axis: before its equals, or with `right` after them."""
    if side not in (None, "right") and (side != "left" or right):
        raise RuntimeError(
            f"searchsorted: side must be 'left' or 'right', and agree with right, but got {side!r}"
        )
    if not isinstance(input, Tensor):
        input = _core.full(
            (),
            input,
            dtype=_core.float64 if isinstance(input, float) else None,
            device=sorted_sequence.device,
        )
    ordered = sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)
    places = _core._searchsorted(ordered, input, right or side == "right")
    return places.int() if out_int32 else places


def bucketize(
    input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: expected 1-d boundaries, but got shape {boundaries.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def isin(elements: Tensor, test_elements: Tensor | float, *, invert: bool = False) -> Tensor:
    if not isinstance(test_elements, Tensor):
        return (elements == test_elements) ^ invert
    ordered = test_elements.flatten().sort().values
    return (
        (searchsorted(ordered, elements, right=True) > searchsorted(ordered, elements)) & ~elements.isnan()
    ) ^ invert
