"""The deep belief net (Hinton, Osindero and Teh)."""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet._counts import positive
from fuselet.autograd import no_grad
from fuselet.boltzmann.coding import Coding, shaped_like
from fuselet.boltzmann.rbm import RBM
from fuselet.boltzmann.units import Units, layer_sizes, make_layer


class DBN(nn.Module):
    """A stack of `rbms`, each on the hidden units of the one below. `sizes` begins with the visible layer.

    The top RBM is a prior, and the others generate downwards from it. `hidden` is "bernoulli" or "spin", and
    `top` gives the last layer any kind of hidden unit, such as "gaussian" for an autoencoder's linear code.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        visible: str = "bernoulli",
        hidden: str = "bernoulli",
        top: str | None = None,
        *,
        categories: int | None = None,
        device: nn.module.Device = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__()
        self.sizes = layer_sizes(sizes)
        self.visible, self.hidden, self.top, self.categories = visible, hidden, top, categories
        interior = [make_layer("interior", hidden, size).units.name for size in self.sizes[1:-1]]
        kinds = [visible, *interior, top or hidden]
        place: dict[str, Any] = {"device": device, "dtype": dtype}
        self.rbms = nn.ModuleList(
            RBM(below, above, kinds[i], kinds[i + 1], categories=None if i else categories, **place)
            for i, (below, above) in enumerate(pairwise(self.sizes))
        )

    def forward(self, v: Any) -> Tensor:
        return self.features(v)

    @no_grad()
    def features(self, v: Any, depth: int | None = None) -> Tensor:
        """The means of hidden layer number `depth`, from 1, or of the last."""
        depth = self._depth(depth)
        for rbm in list(self.rbms)[1:depth]:
            rbm.check_parameters()
        return self.ascend(self.rbms[0].encode(v), depth)

    def ascend(self, x: Tensor, depth: int) -> Tensor:
        """The means of the layer that lies `depth` RBMs above the visible states `x`."""
        for rbm in list(self.rbms)[:depth]:
            x = rbm.infer(x)[1]
        return x

    @no_grad()
    def reconstruct(self, v: Any, depth: int | None = None) -> Tensor:
        """Takes means up to `features` and down again."""
        bottom = self.rbms[0]
        v = bottom.placed(v)
        x = self.features(v, depth)
        for rbm in reversed(list(self.rbms)[:depth]):
            x = rbm.visible_means([None, x])
        return shaped_like(v, bottom.coding.means(x))

    @no_grad()
    def sample(self, n: int, steps: int = 1000, *, temperature: float = 1.0, means: bool = False) -> Tensor:
        """Runs `n` chains in the top RBM at `temperature`, and draws each lower layer given the one above."""
        *lower, top = self.rbms
        x: Tensor = top.sample(n, steps, temperature=temperature, means=means and not lower)
        if not lower:
            return x
        for rbm in reversed(lower):
            rbm.check_parameters()
            (x, _), (last_means, _) = rbm.machine().conditional([None, x])
        coding: Coding = lower[0].coding
        return coding.means(last_means) if means else coding.values(x)

    def to_classifier(self, classes: int) -> nn.Sequential:
        """A copy of the upward pass, and then a new linear layer that gives logits."""
        like = self.rbms[0].weight
        head = nn.Linear(self.sizes[-1], positive("classes", classes), device=like.device, dtype=like.dtype)
        return nn.Sequential(*self._encoder(), head)

    def to_autoencoder(self) -> nn.Sequential:
        """`reconstruct` as an `encoder` and a `decoder`, each with its own copy of the weights."""
        layers: list[nn.Module] = []
        for rbm in reversed(list(self.rbms)):
            layers += _dense(rbm.weight, rbm.visible_bias, rbm.layers[0].units)
        if (coding := self.rbms[0].coding).standardises:
            layers.append(_Decoding(_frozen(coding)))
        return nn.Sequential(
            OrderedDict(encoder=nn.Sequential(*self._encoder()), decoder=nn.Sequential(*layers))
        )

    def arguments(self) -> dict[str, Any]:
        """Those that build a model like this one."""
        return {name: getattr(self, name) for name in ("sizes", "visible", "hidden", "top", "categories")}

    def _encoder(self) -> list[nn.Module]:
        layers: list[nn.Module] = [_frozen(self.rbms[0].coding)]
        for rbm in self.rbms:
            layers += _dense(rbm.weight.T, rbm.hidden_bias, rbm.layers[1].units)
        return layers

    def _depth(self, depth: int | None) -> int:
        if depth is not None and positive("depth", depth) > len(self.rbms):
            raise ValueError(f"the net has {len(self.rbms)} hidden layers, but depth is {depth}")
        return depth or len(self.rbms)


class _Decoding(nn.Module):
    def __init__(self, coding: Coding) -> None:
        super().__init__()
        self.coding = coding

    def forward(self, states: Tensor) -> Tensor:
        return self.coding.means(states)


def _frozen(coding: Coding) -> Coding:
    return copy.deepcopy(coding).requires_grad_(False)


def _dense(weight: Tensor, bias: Tensor, units: Units) -> list[nn.Module]:
    linear = nn.Linear(weight.shape[1], weight.shape[0], device=weight.device, dtype=weight.dtype)
    linear.load_state_dict({"weight": weight, "bias": bias})
    return [linear, units.activation()]
