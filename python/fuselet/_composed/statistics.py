"""Order statistics, moments and differences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

from fuselet import _core
from fuselet._composed._common import ValuesAndIndices, axis_of, method, with_in_place
from fuselet._composed.limits import finfo
from fuselet._composed.rearrangement import atleast_1d, atleast_2d
from fuselet._core import Tensor

Dims = int | Sequence[int] | None


def _length(op: str, input: Tensor, dim: int) -> int:
    length = atleast_1d(input).shape[axis_of(op, dim, input.ndim)]
    if length == 0:
        raise IndexError(f"{op}: dimension {dim} of shape {input.shape} is empty")
    return length


def _picked(input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> ValuesAndIndices:
    pair = atleast_1d(input).gather(dim, indices), indices.clone()
    return ValuesAndIndices(*(x if keepdim and input.ndim else x.squeeze(dim) for x in pair))


@method
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The k-th smallest, counted from 1."""
    if not 1 <= k <= _length("kthvalue", input, dim):
        raise RuntimeError(f"kthvalue: k = {k} is out of range for dimension {dim} of shape {input.shape}")
    return _picked(
        input, dim, atleast_1d(input).topk(k, dim, largest=False).indices.narrow(dim, k - 1, 1), keepdim
    )


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@method
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | ValuesAndIndices:
    """The lower of two middle elements, or NaN if there is one."""
    if dim is None:
        return median(input.flatten(), 0).values if input.numel() else input.new_full((), math.nan)
    middle = kthvalue(input, (_length("median", input, dim) + 1) // 2, dim, keepdim=True).indices
    has_nan, first_nan = input.isnan().max(dim, keepdim=True)
    return _picked(input, dim, atleast_1d(_core.where(has_nan, first_nan, middle)), keepdim)


@method
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The least of the most frequent elements, and its last position."""
    _length("mode", input, dim)
    ordered, order = atleast_1d(input).detach().movedim(dim, -1).sort()
    before = _core._searchsorted(ordered, ordered, False)
    seen = _core.arange(ordered.shape[-1], device=input.device) - before
    return _picked(input, dim, order.gather(-1, seen.argmax(-1, keepdim=True)).movedim(-1, dim), keepdim)


@method
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """A vector `q` adds a first axis. `interpolation` decides what lies between two elements."""
    if interpolation not in ("linear", "lower", "higher", "nearest", "midpoint"):
        raise ValueError(f"quantile: there is no interpolation {interpolation!r}")
    shares = (
        q.double() if isinstance(q, Tensor) else _core.full((), q, dtype=_core.float64, device=input.device)
    )
    valid = ((shares >= 0) & (shares <= 1)).all() if isinstance(q, Tensor) else 0 <= q <= 1
    if not input.is_floating_point() or shares.ndim > 1 or not valid:
        raise RuntimeError(f"quantile: expected floats, and q from 0 to 1, but got {input.dtype} and {q}")
    rows = input.flatten() if dim is None else atleast_1d(input).movedim(dim, -1)
    ordered = rows.sort().values
    # Ranks are rounded as PyTorch's are, but float32 cannot count past 2^24.
    length = _length("quantile", rows, -1)
    ranks = atleast_1d(shares.float() if input.dtype != _core.float64 and length <= 2**24 else shares) * (
        length - 1
    )
    if interpolation in ("linear", "midpoint"):
        weight = (ranks - ranks.floor()).to(input.dtype) if interpolation == "linear" else 0.5
        result = ordered[..., ranks.floor().long()].lerp(ordered[..., ranks.ceil().long()], weight)
    else:
        rounded = {"lower": ranks.floor, "higher": ranks.ceil, "nearest": ranks.round}[interpolation]()
        result = ordered[..., rounded.long()]
    result = result.masked_fill(ordered[..., -1:].isnan(), math.nan).movedim(-1, 0)
    if keepdim and input.ndim:
        result = (
            result.view([len(result)] + [1] * input.ndim)
            if dim is None
            else result.unsqueeze(dim % input.ndim + 1)
        )
    return result if shares.ndim else result[0]


def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    return input.var(dim, unbiased, keepdim, **options), input.mean(dim, keepdim)


def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    return input.std(dim, unbiased, keepdim, **options), input.mean(dim, keepdim)


@method
def cov(input: Tensor, *, correction: int = 1) -> Tensor:
    """Between the rows of (variables, observations)."""
    if input.ndim > 2:
        raise RuntimeError(f"cov: expected at most 2 dimensions, but got shape {input.shape}")
    rows = atleast_2d(input if input.is_floating_point() else input.float())
    centred = rows - rows.mean(1, keepdim=True)
    return (centred @ centred.T / max(rows.shape[1] - correction, 0)).squeeze()


@method
def corrcoef(input: Tensor) -> Tensor:
    covariance = cov(input)
    spread = (covariance.diagonal() if covariance.ndim else covariance).sqrt()
    return (covariance / spread / (spread[:, None] if spread.ndim else spread)).clamp(-1, 1)


@method
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim)


@method
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return nansum(input, dim, keepdim) / (~input.isnan()).sum(dim, keepdim)


@with_in_place
def nan_to_num(
    input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Infinities become the type's greatest numbers, unless others are given."""
    if not input.is_floating_point():
        return input.clone()
    greatest = finfo(input.dtype).max
    result = input.masked_fill(input == math.inf, greatest if posinf is None else posinf)
    return result.masked_fill(input == -math.inf, -greatest if neginf is None else neginf).masked_fill(
        input.isnan(), nan
    )


@method
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
    is_larger = input > other
    larger, smaller = _core.where(is_larger, input, other), _core.where(is_larger, other, input)
    return larger + (smaller - larger).masked_fill((input == other) & input.isinf(), 0).exp().log1p()


@method
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """Each round doubles how far back the totals reach, so no shift has to suit a whole row."""
    total, reach = atleast_1d(input).clone(), 1
    while (rest := total.size(dim) - reach) > 0:
        first, later = total.split([reach, rest], dim)
        total, reach = _core.cat([first, logaddexp(later, total.narrow(dim, 0, rest))], dim), 2 * reach
    return total.view(input.shape)


@method
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it, `n` times over."""
    if n < 0:
        raise RuntimeError(f"diff: n must not be negative, but got {n}")
    input = _core.cat([x for x in (prepend, input, append) if x is not None] if n else [input], dim)
    for length in range(input.size(dim) - 1, -1, -1)[:n]:
        later, earlier = input.narrow(dim, 1, length), input.narrow(dim, 0, length)
        input = later ^ earlier if input.dtype == _core.bool else later - earlier
    return input


class _MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@method
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> _MinAndMax:
    return _MinAndMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


@with_in_place
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Shrinks each slice along `dim` whose p-norm is above `maxnorm` to that norm."""
    if input.ndim < 2 or not (p > 0 and maxnorm >= 0):
        raise RuntimeError(
            f"renorm: needs 2 or more axes, p > 0 and maxnorm >= 0, got {input.shape}, {p}, {maxnorm}"
        )
    kept = axis_of("renorm", dim, input.ndim)
    norms = input.norm(p, [axis for axis in range(input.ndim) if axis != kept], True)
    return input * _core.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)
