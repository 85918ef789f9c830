"""Small relatives of the matrix product, and distances between all pairs of points."""

from __future__ import annotations

from fuselet import _core
from fuselet._composed._common import axis_of, method, with_in_place
from fuselet._composed.contraction import tensordot
from fuselet._core import Tensor

# From which number of points Euclidean distances come from a product.
_PRODUCT_THRESHOLDS = {
    "use_mm_for_euclid_dist_if_necessary": 26,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": float("inf"),
}


def cdist(
    x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """p-norm distances (..., P, R) between points (..., P, M) and (..., R, M). At zero they are flat."""
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(
            f"cdist: expected two sets of points of one length, but got {x1.shape} and {x2.shape}"
        )
    if not p >= 0:
        raise RuntimeError(f"cdist: p must not be negative, but got {p}")
    if compute_mode not in _PRODUCT_THRESHOLDS:
        raise ValueError(
            f"cdist: compute_mode must be one of {tuple(_PRODUCT_THRESHOLDS)}, not {compute_mode!r}"
        )
    if p != 2 or max(x1.shape[-2], x2.shape[-2]) < _PRODUCT_THRESHOLDS[compute_mode]:
        return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)
    # Far from the origin, the squares would drown their differences.
    centre = x2.detach().mean(-2, keepdim=True)
    centre = _core.where(centre.isfinite(), centre, 0)
    a, b = x1 - centre, x2 - centre
    squares = a.square().sum(-1).unsqueeze(-1) + b.square().sum(-1).unsqueeze(-2) + (-2 * a) @ b.mT
    coincide = squares <= 0
    return squares.masked_fill(coincide, 1).sqrt().masked_fill(coincide, 0)


@method
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return (input - other).norm(p)


@method
def mv(input: Tensor, vec: Tensor) -> Tensor:
    if (input.ndim, vec.ndim) != (2, 1):
        raise RuntimeError(
            f"mv: expected a matrix and a vector, but got shapes {input.shape} and {vec.shape}"
        )
    return input @ vec


@method
def inner(input: Tensor, other: Tensor) -> Tensor:
    if input.ndim == 0 or other.ndim == 0:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"inner: the last sizes of shapes {input.shape} and {other.shape} differ")
    return tensordot(input, other, ([-1], [-1]))


def _scaled_sum(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    product = product if alpha == 1 else alpha * product
    input.expand_as(product)  # Raises unless it fits.
    # With a beta of zero, even NaN in the input is ignored.
    return product + (input if beta == 1 else beta * input) if beta else product


@with_in_place
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _scaled_sum(input, mat1.mm(mat2), beta, alpha)


@with_in_place
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _scaled_sum(input, batch1.bmm(batch2), beta, alpha)


@method
def kron(input: Tensor, other: Tensor) -> Tensor:
    rank = max(input.ndim, other.ndim)
    a, b = ((1,) * (rank - x.ndim) + x.shape for x in (input, other))
    blocks = input.reshape([n for size in a for n in (size, 1)]) * other.reshape(
        [n for size in b for n in (1, size)]
    )
    return blocks.reshape([m * n for m, n in zip(a, b, strict=True)])


@method
def cross(input: Tensor, other: Tensor, dim: int) -> Tensor:
    axis = axis_of("cross", dim, input.ndim)
    if input.ndim != other.ndim or not input.shape[axis] == other.shape[axis] == 3:
        raise RuntimeError(
            f"cross: dimension {dim} of shapes {input.shape} and {other.shape} must have size 3"
        )
    a, b = input.unbind(axis), other.unbind(axis)
    return _core.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis)
