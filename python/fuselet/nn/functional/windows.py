"""Layers that look at sliding windows and have no kernel of their own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet import _core
from fuselet._core import Tensor
from fuselet.nn._arguments import Sizes, per_axis
from fuselet.nn.functional._common import power, result, widened

_AVG_POOLS = {1: _core.avg_pool1d, 2: _core.avg_pool2d, 3: _core.avg_pool3d}
_MAX_POOLS = {1: _core.max_pool1d, 2: _core.max_pool2d, 3: _core.max_pool3d}


def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` of each window. A window of zeros has gradients of zero."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


def logsumexp_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, sharpness: float = 1.0
) -> Tensor:
    """`log(mean(exp(r * x))) / r` of each window, where r is `sharpness` (Pinheiro and Collobert)."""
    return _logsumexp_pool(1, input, kernel_size, stride, sharpness)


def logsumexp_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, sharpness: float = 1.0
) -> Tensor:
    """`logsumexp_pool1d` for (N, C, H, W)."""
    return _logsumexp_pool(2, input, kernel_size, stride, sharpness)


def logsumexp_pool3d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, sharpness: float = 1.0
) -> Tensor:
    """`logsumexp_pool1d` for (N, C, D, H, W)."""
    return _logsumexp_pool(3, input, kernel_size, stride, sharpness)


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The patches of (N, C, H, W) as columns: (N, C * kernel height * kernel width, positions)."""
    _require_rank("unfold", input, 2)
    patches = _patches("unfold", input, 2, kernel_size, stride, padding, dilation)
    return patches.movedim((-4, -2), (-2, -1)).flatten(-2).flatten(-4, -2)


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Lays the columns that `unfold` gives back into (N, C, *output_size), and adds those that overlap."""
    _require_rank("fold", input, 1)
    size = per_axis("output_size", output_size, 2, minimum=1)
    pixels = _core.arange(1, math.prod(size) + 1, device=input.device).view(1, *size)
    places = unfold(pixels, kernel_size, dilation, padding, stride)  # Zero stands for the padding.
    if input.shape[-2] % len(places) or input.shape[-1] != places.shape[1]:
        raise ValueError(
            f"fold: {size} has {places.shape[1]} windows of {len(places)} taps, but got {input.shape}"
        )
    values = input.unflatten(-2, (input.shape[-2] // len(places), len(places))).flatten(-2)
    sums = values.new_zeros(*values.shape[:-1], pixels.numel() + 1)
    return sums.scatter_add(-1, places.flatten().expand(values.shape), values)[..., 1:].unflatten(-1, size)


def locally_connected(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Sizes = 1, padding: Sizes = 0
) -> Tensor:
    """A convolution with its own filter at each position, from (N, C, ...) to (N, out_channels, *positions).

    `weight` is (*positions, out_channels, C, *kernel_size), and `bias` is (out_channels, *positions).
    """
    name, axes = "locally_connected", weight.ndim // 2 - 1
    if axes < 1 or weight.ndim % 2:
        raise ValueError(f"{name}: expected a weight (*positions, out, in, *kernel), but got {weight.shape}")
    _require_rank(name, input, axes)
    if input.ndim == axes + 1:
        return locally_connected(input.unsqueeze(0), weight, bias, stride, padding).squeeze(0)
    positions, (outputs, channels, *kernel) = weight.shape[:axes], weight.shape[axes:]
    patches = _patches(name, input, axes, kernel, stride, padding, 1)
    if (input.shape[1], patches.shape[2::2]) != (channels, positions):
        raise ValueError(
            f"{name}: an input of {input.shape} has {input.shape[1]} channels at {patches.shape[2::2]} "
            f"positions, but the weight has {channels} at {positions}"
        )
    if bias is not None and bias.shape != (outputs, *positions):
        raise ValueError(f"{name}: expected a bias of shape {(outputs, *positions)}, but got {bias.shape}")
    # One product for each position: (N, taps * C) by (taps * C, out_channels).
    rows = patches.permute(*range(2, patches.ndim, 2), 0, *range(3, patches.ndim, 2), 1)
    filters = weight.movedim(axes + 1, -1).flatten(axes + 1).flatten(0, axes - 1)
    products = rows.flatten(axes + 1).flatten(0, axes - 1) @ filters.mT
    output = products.unflatten(0, positions).movedim((-2, -1), (0, 1))
    return output if bias is None else output + bias.to(output.dtype)


def _lp_pool(
    axes: int, input: Tensor, p: float, kernel_size: Sizes, stride: Sizes | None, ceil_mode: bool
) -> Tensor:
    x = widened(f"lp_pool{axes}d", input)
    if not p > 0:
        raise ValueError(f"lp_pool{axes}d: norm_type must be above 0, but got {p}")
    if p == math.inf:
        return result(input, _MAX_POOLS[axes](x.abs(), kernel_size, stride, 0, 1, ceil_mode))
    taps = math.prod(per_axis("kernel_size", kernel_size, axes, minimum=1))
    return result(
        input, power(_AVG_POOLS[axes](power(x, p), kernel_size, stride, 0, ceil_mode) * taps, 1 / p)
    )


def _logsumexp_pool(
    axes: int, input: Tensor, kernel_size: Sizes, stride: Sizes | None, sharpness: float
) -> Tensor:
    name = f"logsumexp_pool{axes}d"
    x = widened(name, input)
    _require_rank(name, x, axes)
    if not 0 < sharpness < math.inf:
        raise ValueError(f"{name}: sharpness must be finite and above 0, but got {sharpness}")
    windows = _patches(name, x, axes, kernel_size, kernel_size if stride is None else stride, 0, 1)
    taps = list(range(1 - 2 * axes, 0, 2))
    peak = windows.detach().amax(taps, True)
    # Measured from its peak, no window overflows. One with an infinite peak is that, and has no gradient.
    below = _core.where(peak.isinf(), 0, windows - peak)
    softness = (below * sharpness).exp().mean(taps).log() / sharpness
    return result(input, peak.reshape(softness.shape) + softness)


def _require_rank(name: str, input: Tensor, axes: int) -> None:
    if input.ndim - axes not in (1, 2):
        raise ValueError(f"{name}: expected {axes + 1} or {axes + 2} dimensions, but got shape {input.shape}")


def _patches(
    name: str, x: Tensor, axes: int, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> Tensor:
    """Replaces each of the last `axes` axes by two: the window's position, and the tap within it."""
    margins = per_axis("padding", padding, axes, minimum=0)
    x = _core.constant_pad(x, [margin for margin in reversed(margins) for _ in range(2)])
    sizes = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    geometry = [*zip(*(per_axis(key, size, axes, minimum=1) for key, size in sizes.items()), strict=True)]
    if any(gap * (taps - 1) >= size for (taps, _, gap), size in zip(geometry, x.shape[-axes:], strict=True)):
        raise ValueError(f"{name}: kernel_size {kernel_size} is larger than the padded input, {x.shape}")
    for remaining, window in zip(range(axes, 0, -1), geometry, strict=True):
        x = _windows_along(x, x.ndim - remaining, window)
    return x


def _windows_along(x: Tensor, axis: int, window: Sequence[int]) -> Tensor:
    taps, stride, gap = window
    count = (x.shape[axis] - gap * (taps - 1) - 1) // stride + 1
    if gap == 1 and (stride == taps or count == 1):  # Windows that tile the axis are a view.
        return x.narrow(axis, 0, count * taps).unflatten(axis, (count, taps))
    before, span = (slice(None),) * axis, (count - 1) * stride + 1
    shifted = [x[*before, tap * gap : tap * gap + span : stride] for tap in range(taps)]
    return _core.stack(shifted, axis + 1)
