"""Norms, under the names that `torch.linalg` has for them."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._core import Tensor
from fuselet._signatures import name_wrong_types

__all__ = ["norm", "vector_norm"]

Dims = int | Sequence[int] | None


def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Of the elements along `dim`, or of all."""
    return x.norm(ord, dim, keepdim)


def norm(A: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Any norm of vectors, and of matrices the Frobenius norm."""
    axes = A.ndim if dim is None else len(dim) if isinstance(dim, Sequence) else 1
    if ord is None or (ord, axes) == ("fro", 2):
        return A.norm(2, dim, keepdim)
    if isinstance(ord, str) or axes != 1:
        raise RuntimeError(
            f"linalg.norm: {ord=} over {axes} axes is not a vector norm or the Frobenius norm; "
            "vector_norm treats several axes as one"
        )
    return A.norm(ord, dim, keepdim)


name_wrong_types(globals())
