"""The kinds of unit.

A unit with value x and field f has the energy `own_energy(x) - f x`. The engine knows each kind by its name,
and draws it. A class here adds what models need around that: its range, its values, and how to fit its bias.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet._counts import at_least, positive

_RAREST = 1e-3  # Biases are fitted to means this far from certainty, so that constant columns stay finite.


class Units:
    name: ClassVar[str]
    roles: ClassVar[tuple[str, ...]] = ("visible", "interior", "hidden")  # Interior: hidden in a deep model.
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    categories = 1  # Columns that one unit takes up.
    values = math.inf  # Values that one unit can take.

    @property
    def discrete(self) -> bool:
        return self.values < math.inf

    def sample(self, fields: Tensor) -> Tensor:
        return _core.unit_sample(self.name, fields, self.categories)

    def mean(self, fields: Tensor) -> Tensor:
        return _core.unit_mean(self.name, fields, self.categories)

    def log_partition(self, fields: Tensor) -> Tensor:
        """The log of the sum or integral over a layer's states, for each row of `fields`."""
        return _core.unit_log_partition(self.name, fields, self.categories)

    def own_energy(self, states: Tensor) -> Tensor | float:
        return 0.0 if self.discrete else states.square().sum(-1) / 2

    def bias_for(self, mean: Tensor) -> Tensor:
        """A finite field under which the units have about this mean."""
        raise NotImplementedError

    def from_digits(self, digits: Tensor) -> Tensor:
        """The states of discrete units, from floats that number their values from 0."""
        raise NotImplementedError

    def activation(self) -> nn.Module:
        """The layer that stands for `mean` in a network."""
        raise NotImplementedError


class Bernoulli(Units):
    name, bounds, values = "bernoulli", (0, 1), 2

    def bias_for(self, mean: Tensor) -> Tensor:
        return _logit(mean)

    def from_digits(self, digits: Tensor) -> Tensor:
        return digits

    def activation(self) -> nn.Module:
        return nn.Sigmoid()


class Spin(Units):
    name, bounds, values = "spin", (-1, 1), 2

    def bias_for(self, mean: Tensor) -> Tensor:
        return _logit((mean + 1) / 2) / 2

    def from_digits(self, digits: Tensor) -> Tensor:
        return 2 * digits - 1

    def activation(self) -> nn.Module:
        return nn.Tanh()


class Gaussian(Units):
    """Of variance 1. A visible layer gets its own variances from its `Coding`."""

    name, roles = "gaussian", ("visible", "hidden")

    def bias_for(self, mean: Tensor) -> Tensor:
        return mean

    def activation(self) -> nn.Module:
        return nn.Identity()


class Rectified(Units):
    """A Gaussian of variance 1, truncated to x >= 0."""

    name, roles, bounds = "relu", ("hidden",), (0, math.inf)

    def bias_for(self, mean: Tensor) -> Tensor:
        return mean - 2 / math.pi / mean.clamp_min(_RAREST)

    def activation(self) -> nn.Module:
        return nn.Softplus()


class Categorical(Units):
    """Potts units, each a one-hot run of columns."""

    name, roles, bounds = "categorical", ("visible",), (0, 1)

    def __init__(self, categories: int) -> None:
        self.categories = self.values = categories

    def bias_for(self, mean: Tensor) -> Tensor:
        return mean.clamp_min(_RAREST / self.categories).log()

    def from_digits(self, digits: Tensor) -> Tensor:
        one_hot = digits.unsqueeze(-1) == _core.arange(self.categories, device=digits.device)
        return one_hot.flatten(-2).to(digits.dtype)

    def activation(self) -> nn.Module:
        return nn.Sequential(nn.Unflatten(1, (-1, self.categories)), nn.Softmax(2))


KINDS: dict[str, type[Units]] = {k.name: k for k in (Bernoulli, Spin, Gaussian, Rectified, Categorical)}


class Layer(NamedTuple):
    units: Units
    size: int

    @property
    def width(self) -> int:
        return self.size * self.units.categories


def make_layer(role: str, kind: str, size: int, categories: int | None = None) -> Layer:
    allowed = [name for name, units in KINDS.items() if role in units.roles]
    if kind not in allowed:
        raise ValueError(f"{role} units must be one of {allowed}, but got {kind!r}")
    size = positive(f"the number of {role} units", size)
    if kind == Categorical.name:
        return Layer(Categorical(at_least("categories", categories, 2)), size)
    if categories is not None:
        raise ValueError(f"categories is for categorical visible units, but these are {kind}")
    return Layer(KINDS[kind](), size)


def layer_sizes(sizes: Sequence[int]) -> list[int]:
    if not hasattr(sizes, "__len__") or len(sizes) < 2:
        raise ValueError(f"sizes must list two or more layers, such as [784, 500, 1000], but got {sizes!r}")
    return [positive("a layer's size", size) for size in sizes]


def _logit(probability: Tensor) -> Tensor:
    probability = probability.clamp(_RAREST, 1 - _RAREST)
    return (probability / (1 - probability)).log()
