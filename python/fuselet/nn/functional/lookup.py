"""Turns integer labels into vectors."""

from __future__ import annotations

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd import no_grad


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """Rows of `weight`, from (...) to (..., width). The row `padding_idx` takes no gradient.

    `max_norm` first shrinks, in place, the rows that are looked up. `scale_grad_by_freq` divides a row's
    gradient by the number of times that `input` names it.
    """
    if max_norm is not None:
        with no_grad():
            named = input.flatten()
            weight[named] = _core._embedding(weight, named, None).renorm(norm_type, 0, max_norm)
    rows = _core._embedding(weight, input, padding_idx)
    if scale_grad_by_freq and rows.requires_grad:
        flat = input.flatten()
        counts = weight.new_zeros(len(weight)).scatter_add(0, flat, weight.new_ones(flat.shape))[input]
        rows.register_hook(lambda grad: grad / counts.unsqueeze(-1))
    return rows


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """int64, from (...) to (..., num_classes). Leaving out `num_classes` reads the largest label."""
    if num_classes == -1:
        if tensor.numel() == 0:
            raise ValueError("one_hot: an empty tensor needs num_classes")
        num_classes = max(int(tensor.max()), 0) + 1
    return _core._one_hot(tensor, num_classes)
