"""All parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd import no_grad


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return _core.cat([parameter.flatten() for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copies the vector's pieces into the parameters."""
    targets = list(parameters)
    sizes = [target.numel() for target in targets]
    if vec.shape != (sum(sizes),):
        raise ValueError(f"the parameters have {sum(sizes)} elements, but the vector has shape {vec.shape}")
    with no_grad():
        for target, piece in zip(targets, vec.split(sizes), strict=True):
            target.copy_(piece.reshape(target.shape))
