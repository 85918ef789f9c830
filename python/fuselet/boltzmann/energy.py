"""The mathematics that all Boltzmann machines share, on the states of their layers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.autograd import no_grad
from fuselet.boltzmann.coding import Coding, Summary, as_tensor
from fuselet.boltzmann.units import Layer

States = Sequence[Tensor | None]  # A (rows, width) tensor for each layer, or None where it is left open.

INITIAL_DEVIATION = 0.01


class LayeredEnergy(nn.Module):
    """A chain of layers with a weight between neighbours, or one layer with a weight to itself.

    The visible units are the first columns of layer 0. Even layers are independent given the odd ones, and
    the other way round. A subclass holds the parameters, and lists them as `weights` and `biases`.

    Each layer has an offset, its mean activity on the training data. Offsets do not enter the energy. They
    centre the gradient, start inference, and define the weightless base model that annealing starts from.
    """

    offset_0: Tensor

    def __init__(
        self, visible: Layer, layers: Sequence[Layer], device: nn.module.Device, dtype: _core.dtype | None
    ) -> None:
        super().__init__()
        self.layers = tuple(layers)
        self.coding = Coding(visible, device, dtype)
        self._offset_names = tuple(f"offset_{i}" for i in range(len(layers)))
        for name, layer in zip(self._offset_names, layers, strict=True):
            no_field = _core.zeros(1, layer.width, device=device, dtype=dtype)
            self.register_buffer(name, layer.units.mean(no_field)[0].clone())
        vars(self)["_optional_state"] = self._offset_names

    def _new_bias(self, layer: int) -> nn.Parameter:
        return nn.Parameter(_core.zeros_like(self.offsets[layer]))

    def _new_weight(self, layer: int) -> nn.Parameter:
        below, above = self.offsets[layer : layer + 2]
        return nn.Parameter(below.new_empty(len(below), len(above)).normal_(0, INITIAL_DEVIATION))

    @property
    def offsets(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._offset_names]

    def machine(self) -> _core.Machine:
        """The engine's sampler, on the present parameters."""
        names = [layer.units.name for layer in self.layers]
        return _core.Machine(names, list(self.biases), list(self.weights), self.layers[0].units.categories)

    def check_parameters(self) -> None:
        """Raises if they define no model of this kind. This reads them."""
        if (name := self.broken_parameter()) is not None:
            raise ValueError(f"the model's {name} must be finite, but holds NaN or infinity")

    @no_grad()
    def broken_parameter(self) -> str | None:
        """The name of one that is not finite. A bias may be infinite, which makes its unit certain."""
        biases, parameters = {id(bias) for bias in self.biases}, dict(self.named_parameters())
        sums = [(p.clamp(-1, 1) if id(p) in biases else p).sum() for p in parameters.values()]
        pairs = zip(parameters, _core.stack(sums).tolist(), strict=True)
        return next((name for name, total in pairs if not math.isfinite(total)), None)

    # From data to states

    def placed(self, v: Any) -> Tensor:
        """Data as a tensor of the model's device and dtype."""
        return as_tensor(v).to(self.offset_0.device, self.offset_0.dtype)

    def encode(self, v: Any) -> Tensor:
        """Checks data, and returns it as visible states."""
        v = self.placed(v)
        self.check_parameters()
        self.coding.check(v)
        return self.coding.forward(v)

    def visible_part(self, first_layer: Tensor) -> Tensor:
        return first_layer[..., : self.coding.layer.width]

    def with_visible(self, x: Tensor, first_layer: Tensor) -> Tensor:
        """The first layer's states, with `x` in place of the visible ones."""
        width = x.shape[1]
        if width == first_layer.shape[-1]:
            return x
        return _core.cat([x, first_layer[..., width:].expand(len(x), -1)], 1)

    def start_at(self, x: Tensor) -> list[Tensor | None]:
        """States that begin at `x`, with the other even layers at their offsets and the odd ones open."""
        first, *others = self.offsets
        rest = [offset.expand(len(x), -1) if i % 2 else None for i, offset in enumerate(others)]
        return [self.with_visible(x, first), *rest]

    def clamping(self, known: Tensor) -> list[Tensor | bool | None]:
        """The sampler's masks that hold the visible columns where `known` is true."""
        hidden = self.layers[0].width - known.shape[-1]
        if hidden:
            known = _core.cat([known, known.new_zeros(*known.shape[:-1], hidden)], -1)
        return [known, *[None] * (len(self.layers) - 1)]

    def clamping_visible(self) -> list[Tensor | bool | None]:
        if self.layers[0] == self.coding.layer:
            return [True, *[None] * (len(self.layers) - 1)]
        return self.clamping(self.offset_0.new_ones(self.coding.layer.width, dtype=_core.bool))

    def infer(self, x: Tensor, sweeps: int) -> list[Tensor]:
        """The mean of each layer given the visible states: exact if it can be, or else by mean field."""
        return self.machine().mean_field(self.start_at(x), sweeps, clamp=self.clamping_visible())

    def clamped_phase(self, machine: _core.Machine, x: Tensor, sweeps: int) -> tuple[list[Tensor], States]:
        """What stands for each layer in the gradient's data term, and states from which a chain can go on."""
        raise NotImplementedError

    def arguments(self) -> dict[str, Any]:
        """Those that build a model like this one."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.arguments().items() if value is not None)

    # Energies

    def inputs(self, states: States) -> list[Tensor | float]:
        """What each layer receives through the weights from the layers that are given."""
        totals: list[Tensor | float] = [0.0] * len(states)

        def add(layer: int, term: Tensor) -> None:
            totals[layer] = totals[layer] + term if isinstance(totals[layer], Tensor) else term

        for i, weight in enumerate(self.weights):
            if (below := states[i]) is not None:
                add(i + 1, below @ weight)
            if (above := states[i + 1]) is not None:
                add(i, above @ weight.T)
        return totals

    def fields(self, states: States) -> list[Tensor]:
        return [bias + total for bias, total in zip(self.biases, self.inputs(states), strict=True)]

    def log_marginal(self, states: States) -> Tensor:
        """The log of exp(-energy), summed over the open layers, which must not be neighbours."""
        inputs, terms = self.inputs(states), []
        for (units, _), bias, x, received in zip(self.layers, self.biases, states, inputs, strict=True):
            if x is None:
                terms.append(units.log_partition(bias + received))
            else:
                # Both ends of a connection count it, so each takes half.
                terms.append((x * (bias + received / 2)).sum(1) - units.own_energy(x))
        return sum(terms[1:], terms[0])

    # The base model

    def base_biases(self, means: Iterable[Tensor] | None = None) -> list[Tensor]:
        """Those of the weightless model that has these means, or else the offsets."""
        pairs = zip(self.layers, self.offsets if means is None else means, strict=True)
        return [layer.units.bias_for(mean) for layer, mean in pairs]

    def noise(self, rows: int, base: Sequence[Tensor] | None = None) -> list[Tensor]:
        """States drawn from the base model."""
        pairs = zip(self.layers, base or self.base_biases(), strict=True)
        return [layer.units.sample(bias.expand(rows, -1)) for layer, bias in pairs]

    def ladders(self, count: int, rungs: int) -> list[Tensor]:
        """The same, as the states (count, rungs, width) of parallel tempering."""
        return [x.unflatten(0, (count, rungs)) for x in self.noise(count * rungs)]

    # Starting from data

    @property
    def is_fresh(self) -> bool:
        """Whether nothing has set the biases or the Gaussian scales yet."""
        tensors = [*self.biases, *self.coding.parameters()]
        return not _core.cat([tensor.detach() for tensor in tensors]).any()

    @no_grad()
    def start_from(self, summary: Summary, *, biases: bool) -> None:
        """Sets the visible offsets to the data's means and, if asked, learnable biases to match."""
        self.check_parameters()
        if biases and self.coding.standardises:
            self.coding.fit(summary)
        mean = self.coding.forward(summary.mean.to(self.offset_0.dtype))
        # The old offset counts as one more row, since a few rows prove no column constant.
        self.offset_0.lerp_(self.with_visible(mean, self.offset_0)[0], summary.rows / (summary.rows + 1))
        if biases:
            received = self.inputs(self.offsets)
            for bias, base, total in zip(self.biases, self.base_biases(), received, strict=True):
                if bias.requires_grad:
                    bias.copy_(base - total)
