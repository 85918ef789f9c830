"""The deep Boltzmann machine (Salakhutdinov and Hinton)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.boltzmann.energy import States
from fuselet.boltzmann.model import Model
from fuselet.boltzmann.units import layer_sizes, make_layer


class DBM(Model):
    """Layers x of `sizes` units, the visible one first, where each pair of neighbours is an `RBM`.

    The energy is the sum of `-x[i].biases[i]` and of `-x[i] @ weights[i] @ x[i + 1]`.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        visible: str = "bernoulli",
        hidden: str = "bernoulli",
        *,
        categories: int | None = None,
        device: nn.module.Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        first, *others = sizes = layer_sizes(sizes)
        layers = [make_layer("visible", visible, first, categories)]
        layers += [make_layer("interior", hidden, size) for size in others]
        super().__init__(layers[0], layers, device, dtype)
        self.sizes, self.visible, self.hidden, self.categories = sizes, visible, hidden, categories
        self.weights = nn.ParameterList([self._new_weight(i) for i in range(len(others))])
        self.biases = nn.ParameterList([self._new_bias(i) for i in range(len(layers))])

    def clamped_phase(self, machine: _core.Machine, x: Tensor, sweeps: int) -> tuple[list[Tensor], States]:
        means = self.infer(x, sweeps)
        states, _ = machine.conditional([None if i % 2 else mean for i, mean in enumerate(means)])
        return means, [state if i % 2 else None for i, state in enumerate(states)]

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("sizes", "visible", "hidden", "categories")}
