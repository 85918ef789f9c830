"""Normalisation within one example. Like batch norm, each subtracts its mean before it scales."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet import _core
from fuselet._composed import finfo
from fuselet._core import Tensor
from fuselet.nn.functional._common import assign_state, per_channel, result, widened, with_gradient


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
    output = _centred_and_scaled(x, x.mean(axes, True), (x.var(axes, False, True) + eps).rsqrt(), None)
    if weight is not None and bias is not None:
        return result(input, bias.addcmul(output, weight))
    if weight is not None:
        output = output * weight
    return result(input, output if bias is None else output + bias)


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
    # A group's moments come from its channels', so that the sweeps over x run along whole rows of channels.
    means, variances = _channel_moments(x)
    shape, grouped = means.shape, (x.shape[0], num_groups, x.shape[1] // num_groups)
    means, variances = means.reshape(grouped), variances.reshape(grouped)
    mean, variance = means.mean(2, True), variances.mean(2, True) + means.var(2, False, True)
    mean, variance = mean.expand(grouped).reshape(shape), variance.expand(grouped).reshape(shape)
    return result(input, _standardised("group_norm", x, mean, variance, weight, bias, eps))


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
    mean, variance = _channel_moments(x)
    output = _standardised("instance_norm", x, mean, variance, weight, bias, eps)
    for running, moments in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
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
    energy = _channel_sums(x.square(), size // 2, (size - 1) // 2) * (alpha / size) + k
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
    return result(x1, products.sum(dim) / lengths[0] / lengths[1])


def _last_axes(name: str, x: Tensor, sizes: Sequence[int], *parameters: Tensor | None) -> list[int]:
    shape = tuple(sizes)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: an input of {x.shape} does not end in the normalized shape {shape}")
    for parameter in parameters:
        if parameter is not None and parameter.shape != shape:
            raise ValueError(f"{name}: expected parameters of shape {shape}, but got {parameter.shape}")
    return list(range(-len(shape), 0))


def _channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    spatial = list(range(2, x.ndim))
    return (x.mean(spatial, True), x.var(spatial, False, True)) if spatial else (x, _core.zeros_like(x))


def _standardised(
    name: str,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    scale = (variance + eps).rsqrt()
    if weight is not None:
        scale = scale * per_channel(name, weight, x)
    return _centred_and_scaled(x, mean, scale, None if bias is None else per_channel(name, bias, x))


def _centred_and_scaled(x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    """`(x - mean) * scale + bias`. The mean's gradient takes a small term of zeros, to save a sweep."""
    offset = (mean.detach() - mean) * scale
    return (offset if bias is None else offset + bias).addcmul(x - mean.detach(), scale)


def _channel_sums(x: Tensor, before: int, after: int) -> Tensor:
    """Adds so many neighbours on each side to each channel. Its gradient swaps the sides."""

    def formula(x: Tensor) -> Tensor:
        padded = _core.constant_pad(x, [0, 0] * (x.ndim - 2) + [before, after])
        first, *others = (padded.narrow(1, start, x.shape[1]) for start in range(before + after + 1))
        return sum(others, first)

    return with_gradient("channel_sums", formula, x, lambda grad, _: _channel_sums(grad, after, before))
