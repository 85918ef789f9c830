"""Normalisation within one example. Like batch norm, each subtracts its mean before it scales."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fuselet import _core
from fuselet._composed import finfo
from fuselet._core import Tensor
from fuselet.autograd import no_grad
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
    axes = _last_axes("layer_norm", x, normalized_shape, weight, bias)
    sets = _Sets([], lambda t: t.mean(axes, True), lambda t: t.var(axes, False, True))
    return result(input, _standardised("layer_norm", x, sets, weight, bias, eps))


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
    x = widened("group_norm", input)
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"group_norm: the channels of {x.shape} do not divide into {num_groups} groups")
    spatial, grouped = list(range(2, x.ndim)), (x.shape[0], num_groups, x.shape[1] // num_groups)
    each_channel = (*x.shape[:2], *[1] * len(spatial))

    # A group's moments come from its channels', so that the sweeps over x run along whole rows of channels.
    def mean(t: Tensor) -> Tensor:
        means = (t.mean(spatial) if spatial else t).reshape(grouped)
        return means.mean(2, True).expand(grouped).reshape(each_channel)

    def variance(t: Tensor) -> Tensor:
        between = (t.mean(spatial) if spatial else t).reshape(grouped).var(2, False, True)
        within = t.var(spatial, False).reshape(grouped).mean(2, True) if spatial else 0
        return (between + within).expand(grouped).reshape(each_channel)

    weight, bias = (None if v is None else per_channel("group_norm", v, x) for v in (weight, bias))
    return result(input, _standardised("group_norm", x, _Sets(spatial, mean, variance), weight, bias, eps))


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
    if (count := math.prod(x.shape[2:])) == 1:
        raise ValueError(f"instance_norm: each channel needs more than one value, but got shape {x.shape}")
    spatial = list(range(2, x.ndim))
    sets = _Sets(spatial, lambda t: t.mean(spatial, True), lambda t: t.var(spatial, False, True))
    weight, bias = (None if v is None else per_channel("instance_norm", v, x) for v in (weight, bias))
    output = _standardised("instance_norm", x, sets, weight, bias, eps)
    unbiased = sets.variance(x) * (count / (count - 1))
    for running, moments in ((running_mean, sets.mean(x)), (running_var, unbiased)):
        if running is not None and x.numel():
            old = per_channel("instance_norm", running, x).to(x.dtype)
            assign_state([running], [old.lerp(moments.mean(0), momentum).flatten()])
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


def _last_axes(name: str, x: Tensor, sizes: Sequence[int], *parameters: Tensor | None) -> list[int]:
    shape = tuple(sizes)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: an input of {x.shape} does not end in the normalized shape {shape}")
    for parameter in parameters:
        if parameter is not None and parameter.shape != shape:
            raise ValueError(f"{name}: expected parameters of shape {shape}, but got {parameter.shape}")
    return list(range(-len(shape), 0))


class _Sets(NamedTuple):
    """The sets of elements that share their moments. The functions' results broadcast against the input."""

    alike: list[int]  # Axes along which neither the set nor the weight changes.
    mean: Callable[[Tensor], Tensor]
    variance: Callable[[Tensor], Tensor]


def _standardised(
    name: str, x: Tensor, sets: _Sets, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """`d * r * weight + bias`, where d = x - mean and r = 1 / sqrt(variance + eps).

    With h = grad * weight, the gradient of x is `r * (h - mean(h) - d * r * r * mean(h * d))`.
    """
    count = max(math.prod(x.shape[axis] for axis in sets.alike), 1)

    def statistics(x: Tensor) -> tuple[Tensor, Tensor]:
        return sets.mean(x), (sets.variance(x) + eps).rsqrt()

    def factors(t: Tensor, r: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
        """Two whose product is `t * r * weight`, with as little as can be in the one of x's size."""
        if weight is None:
            return t, r
        return (t, r * weight) if sets.alike else (t * r, weight)

    def rule(saved: list[Any], grads: list[Tensor]) -> list[Tensor | None]:
        (x, weight, mean, r), grad = saved, grads[0]
        if _core.is_grad_enabled():  # A second derivative also flows through the statistics.
            mean, r = statistics(x)
        d = x - mean
        totals = [t.sum(sets.alike, True) if sets.alike else t for t in (grad, grad * d)]
        level, slope = (sets.mean(t if weight is None else t * weight) for t in totals)
        # These come first, so that they share the sweep that makes the gradient of x.
        others = [] if bias is None else [_summed_like(totals[0], bias)]
        if weight is not None:
            others.insert(0, _summed_like(totals[1] * r, weight))
        share = r * (-1 / count)
        correction = (level * share).addcmul(d, slope * share * r.square())
        return [correction.addcmul(*factors(grad, r, weight)), *others]

    with no_grad():
        mean, r = statistics(x)
        first, second = factors(x - mean, r, weight)
        output = first * second if bias is None else bias.addcmul(first, second)
    inputs = [x, *(v for v in (weight, bias) if v is not None)]
    return _core.attach_function(name, inputs, [output], [x, weight, mean, r], rule)[0]


def _summed_like(terms: Tensor, parameter: Tensor) -> Tensor:
    leading = list(range(terms.ndim - parameter.ndim))
    return terms.sum(leading) if leading else terms


def _channel_sums(x: Tensor, before: int, after: int) -> Tensor:
    """Adds so many neighbours on each side to each channel. Its gradient swaps the sides."""

    def formula(x: Tensor) -> Tensor:
        padded = _core.constant_pad(x, [0, 0] * (x.ndim - 2) + [before, after])
        first, *others = (padded.narrow(1, start, x.shape[1]) for start in range(before + after + 1))
        return sum(others, first)

    return with_gradient("channel_sums", formula, x, lambda grad, _: _channel_sums(grad, after, before))
