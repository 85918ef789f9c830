"""The Boltzmann machine in which every unit may be coupled to every other."""

from __future__ import annotations

import math
from typing import Any, Self

from fuselet import _core, nn
from fuselet._composed import finfo
from fuselet._core import Tensor
from fuselet._counts import at_least
from fuselet.autograd import no_grad
from fuselet.boltzmann.coding import as_tensor
from fuselet.boltzmann.energy import INITIAL_DEVIATION, States
from fuselet.boltzmann.model import Model
from fuselet.boltzmann.units import Layer, make_layer

_TOLERANCE = 0.01  # Of rounding in a unit's field, in nats and as a share of a coupling.


class BoltzmannMachine(Model):
    """Units s, the visible ones first, with the energy `-s.bias - s @ weight @ s / 2`.

    `weight` is symmetric with a zero diagonal, so each pair counts once. `units` is "bernoulli" or "spin".
    A sweep draws the units one after another.
    """

    def __init__(
        self,
        n_visible: int,
        n_hidden: int = 0,
        units: str = "bernoulli",
        *,
        device: nn.module.Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        if units not in ("bernoulli", "spin"):
            raise ValueError(f"units must be 'bernoulli' or 'spin', but got {units!r}")
        visible, n_hidden = make_layer("visible", units, n_visible), at_least("n_hidden", n_hidden, 0)
        size = visible.size + n_hidden
        super().__init__(visible, [Layer(visible.units, size)], device, dtype)
        self.n_visible, self.n_hidden, self.units = visible.size, n_hidden, units
        upper = self.offset_0.new_empty(size, size).normal_(0, INITIAL_DEVIATION).triu(1)
        self.weight = nn.Parameter(upper + upper.T)
        self.bias = self._new_bias(0)

    @classmethod
    @no_grad()
    def from_couplings(
        cls,
        weight: Any,
        bias: Any = None,
        n_hidden: int = 0,
        units: str = "bernoulli",
        *,
        dtype: _core.dtype | None = None,
    ) -> Self:
        """The machine with these parameters, such as an Ising model. The last `n_hidden` units are hidden."""
        weight = as_tensor(weight)
        if weight.ndim != 2 or len(weight) != weight.shape[1]:
            raise ValueError(f"weight must be a square matrix, but has shape {weight.shape}")
        machine = cls(len(weight) - n_hidden, n_hidden, units, device=weight.device, dtype=dtype)
        bias = machine.bias if bias is None else as_tensor(bias)
        machine.load_state_dict({"weight": weight, "bias": bias})
        machine.check_parameters()
        return machine

    @property
    def weights(self) -> list[nn.Parameter]:
        """`weight` in a list, as a deep machine has its weights."""
        return [self.weight]

    @property
    def biases(self) -> list[nn.Parameter]:
        """One for each layer."""
        return [self.bias]

    def check_parameters(self) -> None:
        weight = self.weight.detach()
        upper, sizes = weight.triu(1), weight.abs()
        errors, smallest = (
            (weight - upper - upper.T).abs().max(),
            _core.where(sizes > 0, sizes, math.inf).min(),
        )
        error, least, most = _core.stack([errors, smallest, sizes.max()]).tolist()
        if not math.isfinite(most):
            raise ValueError(f"weight must be finite, but holds {most}: a coupling of -100 forbids a pair")
        super().check_parameters()
        if error > 0:
            raise ValueError(f"weight must be symmetric with a zero diagonal, but is off by up to {error:g}")
        # The sampler adds a coupling to a field and later takes it away, which must leave the others there.
        if most * finfo(weight.dtype).eps > _TOLERANCE * max(1, least):
            raise ValueError(
                f"in {weight.dtype}, a coupling of size {most:g} wipes out one of {least:g}: use float64, "
                f"or smaller couplings (-100 forbids a pair)"
            )

    def inputs(self, states: States) -> list[Tensor | float]:
        return [0.0 if x is None else x @ self.weight for x in states]

    def infer(self, x: Tensor, sweeps: int) -> list[Tensor]:
        return super().infer(x, sweeps) if self.n_hidden else [x]

    def clamped_phase(self, machine: _core.Machine, x: Tensor, sweeps: int) -> tuple[list[Tensor], States]:
        # Products of hidden units need draws: those of their means would miss their correlation.
        if not self.n_hidden:
            return [x], [x]
        states, _ = machine.sample(self.start_at(x), sweeps, clamp=self.clamping_visible())
        return states, states

    def arguments(self) -> dict[str, Any]:
        return {"n_visible": self.n_visible, "n_hidden": self.n_hidden, "units": self.units}
