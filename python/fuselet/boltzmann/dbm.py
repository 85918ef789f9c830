"""The deep Boltzmann machine (Salakhutdinov and Hinton)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.autograd import no_grad
from fuselet.boltzmann.energy import States
from fuselet.boltzmann.model import Model
from fuselet.boltzmann.rbm import RBM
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

    @classmethod
    @no_grad()
    def from_rbms(cls, rbms: Sequence[RBM], share: float = 0.5) -> Self:
        """Stacks trained RBMs, each on the hidden units of the last, as a start for training them together.

        The first stays whole. The others add `share` of their weights, since the layers below already model
        much of what they have learned. Biases keep each layer's field at the offsets as it was.
        """
        kinds = {rbm.hidden for rbm in rbms} | {rbm.visible for rbm in rbms[1:]}
        if len(kinds) != 1 or any(below.n_hidden != above.n_visible for below, above in pairwise(rbms)):
            found = [rbm.extra_repr() for rbm in rbms]
            raise ValueError(f"RBMs must fit on each other, with one kind of hidden unit, but got {found}")
        first, like = rbms[0], rbms[0].weight
        sizes = [first.n_visible, *(rbm.n_hidden for rbm in rbms)]
        place: dict[str, Any] = {"device": like.device, "dtype": like.dtype}
        dbm = cls(sizes, first.visible, first.hidden, categories=first.categories, **place)
        dbm.coding.load_state_dict(first.coding.state_dict())
        weights = [first.weight, *(share * rbm.weight for rbm in rbms[1:])]
        offsets = [first.offset_0, *(rbm.offset_1 for rbm in rbms)]
        for own, value in zip([*dbm.weights, *dbm.offsets], weights + offsets, strict=True):
            own.copy_(value)
        fields = [first.fields(first.offsets)[0], *(rbm.fields(rbm.offsets)[1] for rbm in rbms)]
        for bias, field, received in zip(dbm.biases, fields, dbm.inputs(dbm.offsets), strict=True):
            bias.copy_(field - received)
        return dbm

    def clamped_phase(self, machine: _core.Machine, x: Tensor, sweeps: int) -> tuple[list[Tensor], States]:
        means = self.infer(x, sweeps)
        states, _ = machine.conditional([None if i % 2 else mean for i, mean in enumerate(means)])
        return means, [state if i % 2 else None for i, state in enumerate(states)]

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("sizes", "visible", "hidden", "categories")}
