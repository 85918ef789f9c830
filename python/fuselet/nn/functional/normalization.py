"""Normalisation within one example. Like batch norm, each subtracts its mean before it scales."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet import _core
from fuselet._composed import finfo
from fuselet._core import Tensor
from fuselet.nn.functional._common import (
    assign_state,
    per_channel,
    result,
    result_of_pair,
    widened,
    with_gradient,
)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Gives the last axes, whose sizes are `normalized_shape`, a mean of 0 and a variance of 1."""
    x = widened("layer_norm", input)
    axes = _last_axes("layer_norm", x, normalized_shape)
    return result(input, _core._layer_norm(x, len(axes), weight, bias, eps))


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides by the root mean square of the last axes. `eps` defaults to the arithmetic's precision."""
    x = widened("rms_norm", input)
    if eps is None:
        eps = finfo(x.dtype).eps
    output = x * (x.square().mean(_last_axes("rms_norm", x, normalized_shape, weight), True) + eps).rsqrt()
    return result(input, output if weight is None else output * weight)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each group of neighbouring channels of each example of (N, C, ...)."""
    return result(input, _core._group_norm(widened("group_norm", input), num_groups, weight, bias, eps))


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each example of (N, C, ...), by its own moments or by the running ones."""
    if not use_input_stats:
        return _core.batch_norm(input, running_mean, running_var, weight, bias, False, 0.0, eps)
    x = widened("instance_norm", input)
    if math.prod(x.shape[2:]) == 1:
        raise ValueError(f"instance_norm: each channel needs more than one value, but got shape {x.shape}")
    for vector in (weight, bias):
        if vector is not None:
            per_channel("instance_norm", vector, x)
    output = _core._group_norm(x, max(x.shape[1], 1), weight, bias, eps)
    spatial = list(range(2, x.ndim))
    for running, moment in ((running_mean, Tensor.mean), (running_var, Tensor.var)):
        if running is not None and x.numel():
            old = per_channel("instance_norm", running, x).to(x.dtype)
            assign_state([running], [old.lerp(moment(x, spatial, keepdim=True).mean(0), momentum).flatten()])
    return result(input, output)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where m is the mean square of `size` neighbouring channels."""
    x = widened("local_response_norm", input)
    if x.ndim < 3 or size < 1:
        raise ValueError(
            f"local_response_norm: expected (N, C, L, ...) and a size, but got {x.shape}, {size}"
        )
    before, after = min(size // 2, x.shape[1]), min((size - 1) // 2, x.shape[1])
    energy = _channel_sums(x.square(), before, after) * (alpha / size) + k
    if beta != 0.75:
        return result(input, x * (energy.log() * -beta).exp())
    inverse_root = energy.rsqrt()  # The usual exponent is two roots, which are cheaper.
    return result(input, x * (inverse_root * inverse_root.sqrt()))


def normalize(input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12) -> Tensor:
    """Divides by the p-norm along `dim`, or by `eps` if that is larger."""
    x = widened("normalize", input)
    return result(input, x / x.norm(p, dim, True).clamp_min(eps))


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    first, second = widened("cosine_similarity", x1), widened("cosine_similarity", x2)
    products = first * second
    lengths = [x.expand_as(products).norm(2, dim).clamp_min(eps) for x in (first, second)]
    return result_of_pair(x1, x2, products.sum(dim) / lengths[0] / lengths[1])


def _last_axes(name: str, x: Tensor, sizes: Sequence[int], weight: Tensor | None = None) -> list[int]:
    shape = tuple(sizes)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: an input of {x.shape} does not end in the normalized shape {shape}")
    if weight is not None and weight.shape != shape:
        raise ValueError(f"{name}: expected parameters of shape {shape}, but got {weight.shape}")
    return list(range(-len(shape), 0))


def _channel_sums(x: Tensor, before: int, after: int) -> Tensor:
    """Adds so many neighbours on each side to each channel. Its gradient swaps the sides."""

    def formula(x: Tensor) -> Tensor:
        padded = _core.constant_pad(x, [0, 0] * (x.ndim - 2) + [before, after])
        first, *others = (padded.narrow(1, start, x.shape[1]) for start in range(before + after + 1))
        return sum(others, first)

    return with_gradient("channel_sums", formula, x, lambda grad, _: _channel_sums(grad, after, before))
