"""The restricted Boltzmann machine."""

from __future__ import annotations

from typing import Any

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.boltzmann.energy import States
from fuselet.boltzmann.model import Model
from fuselet.boltzmann.units import make_layer


class RBM(Model):
    """Two layers with the energy `-v.visible_bias - h.hidden_bias - v @ weight @ h`.

    `visible` is "bernoulli", "spin", "gaussian" or "categorical" (with `categories`), and `hidden` is
    "bernoulli", "spin", "gaussian" or "relu". Gaussian and rectified units add half their squares.
    """

    def __init__(
        self,
        n_visible: int,
        n_hidden: int,
        visible: str = "bernoulli",
        hidden: str = "bernoulli",
        *,
        categories: int | None = None,
        device: nn.module.Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        layers = make_layer("visible", visible, n_visible, categories), make_layer("hidden", hidden, n_hidden)
        super().__init__(layers[0], layers, device, dtype)
        self.n_visible, self.n_hidden = layers[0].size, layers[1].size
        self.visible, self.hidden, self.categories = visible, hidden, categories
        self.weight = self._new_weight(0)
        self.visible_bias = self._new_bias(0)
        self.hidden_bias = self._new_bias(1)

    @property
    def weights(self) -> list[nn.Parameter]:
        """`weight` in a list, as a deep machine has its weights."""
        return [self.weight]

    @property
    def biases(self) -> list[nn.Parameter]:
        """One for each layer."""
        return [self.visible_bias, self.hidden_bias]

    def infer(self, x: Tensor, sweeps: int = 1) -> list[Tensor]:
        return self.clamped_phase(self.machine(), x, sweeps)[0]

    def clamped_phase(self, machine: _core.Machine, x: Tensor, sweeps: int) -> tuple[list[Tensor], States]:
        states, means = machine.conditional([x, None])
        return [x, means[1]], [None, states[1]]

    def arguments(self) -> dict[str, Any]:
        names = "n_visible", "n_hidden", "visible", "hidden", "categories"
        return {name: getattr(self, name) for name in names}
