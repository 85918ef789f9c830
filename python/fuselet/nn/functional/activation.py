"""Nonlinearities. Where a formula has two branches, the one not taken is kept finite, for its gradient."""

from __future__ import annotations

import math

from fuselet import _core
from fuselet._core import Tensor, where
from fuselet.nn.functional._common import per_channel, result, widened, with_gradient

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805  # Klambauer et al.


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return Tensor.relu_(input) if inplace else _core.relu(input)


def relu_(input: Tensor) -> Tensor:
    return relu(input, inplace=True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return _core.leaky_relu(input, negative_slope, True)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`clamp`, but with no gradient on the bounds themselves."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: {min_val=} is above {max_val=}")

    def backward(grad: Tensor, x: Tensor) -> Tensor:
        return where(x <= min_val, 0, where(x >= max_val, 0, grad))

    x = widened("hardtanh", input)
    return result(input, with_gradient("hardtanh", lambda x: x.clamp(min_val, max_val), x, backward), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    positive = widened("relu6", input).relu()
    six = positive.new_full((), 6)
    return result(input, where(positive >= six, six, positive), inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return result(input, relu6(widened("hardsigmoid", input) + 3) * (1 / 6), inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        return x * x.new_full((), 0.5).add(x, alpha=1 / 6).clamp(0, 1)

    def backward(grad: Tensor, x: Tensor) -> Tensor:
        return where(x <= -3, 0, where(x < 3, x.new_full((), 0.5).add(x, alpha=1 / 3) * grad, grad))

    output = with_gradient("hardswish", formula, widened("hardswish", input), backward)
    return result(input, output, inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """A leaky ReLU whose slope is `weight`: one number, or one for each channel of (N, C, ...)."""
    x = widened("prelu", input)
    slope = weight.reshape(()) if weight.numel() == 1 else per_channel("prelu", weight, x)
    return result(input, x * where(x > 0, 1, slope))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    x = widened("elu", input)
    positive = x > 0
    return result(input, where(positive, x, where(positive, 0, x).expm1() * alpha), inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """An ELU whose slope at zero is 1 for any `alpha`."""
    if not alpha:
        raise ValueError("celu: alpha must not be 0")
    x = widened("celu", input)
    positive = x > 0
    return result(input, where(positive, x, (where(positive, 0, x) / alpha).expm1() * alpha), inplace)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` wherever the input is not above `threshold`."""
    x = widened("threshold", input)
    return result(input, where(x <= threshold, value, x), inplace)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Moves each element `lambd` towards zero, but not past it."""
    if not lambd >= 0:
        raise ValueError(f"softshrink: lambd must be at least 0, but got {lambd}")
    x = widened("softshrink", input)
    return result(input, x - x.clamp(-lambd, lambd))


def softmin(input: Tensor, dim: int) -> Tensor:
    return (-input).softmax(dim)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return result(input, elu(widened("selu", input), _SELU_ALPHA) * _SELU_SCALE, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the standard normal's distribution function, or with "tanh", times an approximation of it."""
    x = widened("gelu", input)
    if approximate == "none":
        return result(input, x * with_gradient("normal_cdf", _normal_cdf, x, _times_normal_density))
    if approximate != "tanh":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', but got {approximate!r}")
    slope = math.sqrt(8 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u).
    return result(input, x * (x * (x.square() * (0.044715 * slope) + slope)).sigmoid())


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    x = widened("silu", input)
    return result(input, x * x.sigmoid(), inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, and x itself where `beta * x` is above `threshold`."""
    x = widened("softplus", input)
    scaled = x * beta
    straight = scaled > threshold
    return result(input, where(straight, x, where(straight, 0, scaled).exp().log1p() / beta))


def logsigmoid(input: Tensor) -> Tensor:
    x = widened("logsigmoid", input)
    positive = x > 0
    return result(input, where(positive, 0, x) - where(positive, -x, x).exp().log1p())


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    x = widened("mish", input)
    return result(input, x * softplus(x).tanh(), inplace)


def softsign(input: Tensor) -> Tensor:
    x = widened("softsign", input)
    return result(input, x / (x.abs() + 1))


def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A random class as a soft one-hot vector (Jang et al.). `hard` rounds it, and keeps its gradient."""
    if not tau > 0:
        raise ValueError(f"gumbel_softmax: tau must be above 0, but got {tau}")
    x = widened("gumbel_softmax", logits)
    soft = ((x - _core.empty_like(x).exponential_().log()) / tau).softmax(dim)
    if not hard:
        return result(logits, soft)
    chosen = _core.zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1.0)
    return result(logits, chosen + (soft - soft.detach()))


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of axis `dim`, gated by the sigmoid of the second."""
    values, gates = _in_groups("glu", input, dim, 2, -1).unbind(dim % input.ndim)
    return result(input, values * gates.sigmoid())


def maxout(input: Tensor, pieces: int, dim: int = 1) -> Tensor:
    """The largest of each `pieces` neighbours along `dim` (Goodfellow et al.). A tie shares the gradient."""
    return result(input, _in_groups("maxout", input, dim, -1, pieces).amax(dim % input.ndim + 1))


def step(input: Tensor, threshold: float = 0.0) -> Tensor:
    """1 above `threshold` and 0 elsewhere. Its gradient is zero."""
    return result(input, (widened("step", input) - threshold).sign().relu())


def constant(input: Tensor, value: float = 1.0) -> Tensor:
    """`value` everywhere. Its gradient is zero."""
    return input.masked_fill(input.new_ones((), dtype=_core.bool), value)


def _normal_cdf(x: Tensor) -> Tensor:
    return x.new_full((), 0.5).add((x * math.sqrt(0.5)).erf(), alpha=0.5)


def _times_normal_density(grad: Tensor, x: Tensor) -> Tensor:
    return grad * x.new_full((), -0.5 * math.log(2 * math.pi)).add(x.square(), alpha=-0.5).exp()


def _in_groups(name: str, input: Tensor, dim: int, *sizes: int) -> Tensor:
    x, count = widened(name, input), max(sizes)
    if count < 1 or x.size(dim) % count:
        raise ValueError(f"{name}: axis {dim} of {input.shape} does not divide by {count}")
    return x.unflatten(dim, [x.size(dim) // count if size < 0 else size for size in sizes])
