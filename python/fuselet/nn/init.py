"""Initial values for parameters. Each function fills its tensor outside autograd, and returns it."""

from __future__ import annotations

import math

from fuselet import _core
from fuselet._core import Generator, Tensor
from fuselet._signatures import name_wrong_types
from fuselet.autograd import no_grad

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "fan_in_uniform_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ("linear", *(f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3)))
_GAINS = dict.fromkeys((*_LINEAR, "sigmoid"), 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's spread through `nonlinearity`. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        return math.sqrt(2 / (1 + slope * slope))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"unknown nonlinearity '{nonlinearity}'; choose from leaky_relu, {', '.join(_GAINS)}"
        )
    return _GAINS[nonlinearity]


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal values that lie between `a` and `b`, which are values and not multiples of `std`."""
    width = std * math.sqrt(2)
    low, high = (math.erf((bound - mean) / width) if std > 0 else 0.0 for bound in (a, b))
    if not high - low > 1e-9:
        raise ValueError(f"trunc_normal_: with {mean=} and {std=}, next to nothing lies between {a} and {b}")
    draws = _core.empty_like(tensor, dtype=_core.float64).uniform_(low, high, generator=generator)
    with no_grad():
        return tensor.copy_((draws.erfinv() * width + mean).clamp(a, b))


def constant_(tensor: Tensor, val: float) -> Tensor:
    with no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    rows, columns = _matrix_shape("eye_", tensor)
    with no_grad():
        return tensor.copy_(_core.eye(rows, columns, device=tensor.device))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A filter (out, in, *kernel) whose convolution copies as many channels of each group as it can."""
    if not 3 <= tensor.ndim <= 5 or groups < 1 or len(tensor) % groups:
        raise ValueError(f"dirac_ needs a filter whose outputs divide by {groups=}, but got {tensor.shape}")
    copies = _core.eye(len(tensor) // groups, tensor.shape[1], device=tensor.device).repeat(groups, 1)
    with no_grad():
        tensor.zero_()[:, :, *(size // 2 for size in tensor.shape[2:])] = copies
    return tensor


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Orthonormal rows, or columns if those are fewer, times `gain` (Saxe et al.). A filter is a row."""
    import numpy as np

    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_ needs a tensor of at least 2 dimensions, but got {tensor.shape}")
    rows, columns = tensor.flatten(1).shape
    tall = _core.randn(max(rows, columns), min(rows, columns), generator=generator)
    q, r = np.linalg.qr(tall.double().numpy())
    q *= np.copysign(gain, gain * r.diagonal())  # Without these signs, the draw would not be uniform.
    with no_grad():
        return tensor.copy_(_core.from_numpy(q.T if rows < columns else q).reshape(tensor.shape))


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal values, of which the share `sparsity` in each column is zero (Martens)."""
    rows, columns = _matrix_shape("sparse_", tensor)
    if not 0 <= sparsity <= 1:
        raise ValueError(f"sparsity must be between 0 and 1, but got {sparsity}")
    places = _core.rand(rows, columns, dtype=_core.float64, generator=generator).numpy().argsort(0)
    zero = _core.from_numpy(places).to(tensor.device) < math.ceil(sparsity * rows)
    with no_grad():
        return normal_(tensor, 0.0, std, generator).masked_fill_(zero, 0)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Glorot and Bengio's variance, 2 gain^2 / (fan in + fan out)."""
    return _centred_uniform_(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """He's variance, gain^2 / fan, where `a` is the slope of the leaky ReLU that follows."""
    return _centred_uniform_(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def fan_in_uniform_(weight: Tensor, bias: Tensor | None = None) -> None:
    """The default of linear and convolution layers: both uniform within 1 / sqrt(fan in) of zero."""
    fan_in, _ = _calculate_fan_in_and_fan_out(weight)
    bound = fan_in**-0.5 if fan_in else 0.0
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)


def _matrix_shape(name: str, tensor: Tensor) -> tuple[int, ...]:
    if tensor.ndim != 2:
        raise ValueError(f"{name} needs a matrix, but got shape {tensor.shape}")
    return tensor.shape


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"fan in and fan out need a tensor of at least 2 dimensions, but got {tensor.shape}")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', but got {mode!r}")
    return fans[mode]


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def _centred_uniform_(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    bound = math.sqrt(3) * std
    return uniform_(tensor, -bound, bound, generator)


name_wrong_types(globals())
