"""The trainers of deep models, which both begin greedily, a layer at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from fuselet._core import Tensor
from fuselet._counts import positive
from fuselet.autograd import no_grad
from fuselet.boltzmann.coding import Coding
from fuselet.boltzmann.dbm import DBM
from fuselet.boltzmann.dbn import DBN
from fuselet.boltzmann.model import Model
from fuselet.boltzmann.trainer import BoltzmannTrainer
from fuselet.train import History
from fuselet.train.schedules import SHAPES, Schedule


class DBNTrainer(BoltzmannTrainer):
    """Trains the RBMs of a `DBN` from the bottom up, each on the hidden means of the one below.

    The arguments are those of `BoltzmannTrainer`, but the method is "cd" by default. `fit` gives each RBM
    an equal part of the run, and starts the schedule again. `step` alone trains RBM number `layer`, from 0.
    """

    default_epochs = 30
    model: DBN
    layer = 0
    _trains = DBN

    def fit(self, data: Any, epochs: int | None = None, **options: Any) -> History:
        if options.get("patience") is not None:
            raise ValueError("patience would end the run before the upper RBMs are trained: give epochs")
        return super().fit(data, epochs, **options)

    def _shaped(self, schedule: Schedule) -> Schedule:
        shape = SHAPES.get(schedule) if isinstance(schedule, str) else schedule
        return (lambda progress: shape(self._position(progress)[1])) if callable(shape) else schedule

    def _position(self, progress: float) -> tuple[int, float]:
        """The layer in training, and its own progress."""
        stretched = progress * len(self.learners) + 1e-9
        layer = min(int(stretched), len(self.learners) - 1)
        return layer, min(stretched - layer, 1.0)

    def _usual_method(self, machine: Model) -> str:
        return "cd"

    def _update(self, v: Tensor, weights: Tensor | None) -> Tensor:
        if self.fitting:
            if self.most_updates < len(self.learners):
                raise ValueError(
                    f"{len(self.learners)} RBMs need an update each, but the run has {self.most_updates}"
                )
            self.layer = self._position(self.progress)[0]
        if self.layer not in range(len(self.learners)):
            raise ValueError(f"layer must be from 0 to {len(self.learners) - 1}, but is {self.layer!r}")
        if self.layer:
            v = self.model.ascend(self._bottom.coding.forward(v), self.layer)
        self.optimizer.zero_grad()
        return self.learners[self.layer].update(v, weights)

    def evaluate(self, data: Any, batch_size: int | None = None) -> dict[str, float]:
        """The squared error of a sample after a pass through all RBMs, and up to the one in training."""
        return self._errors(self._all_of(data, batch_size))

    def _reconstructions(self, v: Tensor) -> dict[str, Tensor]:
        # The first score picks the best weights, so it must be that of the whole net.
        depths = {"reconstruction_error": None, "layer_error": self.layer + 1}
        return {name: self.model.reconstruct(v, depth) for name, depth in depths.items()}


class DBMTrainer(BoltzmannTrainer):
    """Trains all layers of a `DBM` at once, by mean field for the data and chains for the model.

    The arguments are those of `BoltzmannTrainer`.
    """

    model: DBM
    _trains = DBM

    def pretrain(self, data: Any, epochs: int = 10, *, lr: float | None = None, **options: Any) -> History:
        """Sets the parameters from a stack of RBMs, each trained by CD-1 for `epochs`. `options` go to `fit`.

        An interior layer of a DBM gets input from both sides, so each of its two RBMs may give only half. The
        outer layers have one neighbour, and keep their whole input by being trained as two copies.
        """
        dbm, (first, *interior, last) = self.model, self.model.sizes
        if not interior:
            raise ValueError("a DBM with one hidden layer is an RBM, and needs no pre-training")
        place: dict[str, Any] = {"device": self.device, "dtype": dbm.offset_0.dtype}
        stack = DBN(
            [2 * first, *interior, 2 * last], dbm.visible, dbm.hidden, categories=dbm.categories, **place
        )
        stack.rbms[0].coding = coding = _TwoCopies(stack.rbms[0].coding.layer, **place)
        coding.one_copy = dbm.coding.columns
        with no_grad():
            # Hidden copies that start alike get the same gradients, and so stay alike.
            top = stack.rbms[-1].weight
            top.copy_(top[:, :last].repeat(1, 2))
        trainer = DBNTrainer(stack, lr=lr, check_data=self.check_data)
        history = trainer.fit(data, positive("epochs", epochs) * len(stack.rbms), **options)
        _assemble(dbm, stack)
        return history


class _TwoCopies(Coding):
    one_copy: Callable[[Tensor], Tensor]

    def columns(self, v: Tensor) -> Tensor:
        if math.prod(v.shape[1:] or v.shape) == self.layer.width:
            return super().columns(v)
        return self.one_copy(v).repeat(1, 2)


@no_grad()
def _assemble(dbm: DBM, stack: DBN) -> None:
    def merged(copies: Tensor, dim: int = 0) -> Tensor:
        return copies.unflatten(dim, (2, -1)).mean(dim)

    def by_layer(pairs: list[list[Tensor]]) -> list[Tensor]:
        interior = [(below[1] + above[0]) / 2 for below, above in pairwise(pairs)]
        return [merged(pairs[0][0]), *interior, merged(pairs[-1][1])]

    bottom, *middle, top = rbms = list(stack.rbms)
    weights = [merged(bottom.weight), *[rbm.weight / 2 for rbm in middle], merged(top.weight, 1)]
    values = [*weights, *by_layer([rbm.biases for rbm in rbms]), *by_layer([rbm.offsets for rbm in rbms])]
    for own, value in zip([*dbm.weights, *dbm.biases, *dbm.offsets], values, strict=True):
        own.copy_(value)
    dbm.coding.load_state_dict({name: merged(value) for name, value in bottom.coding.state_dict().items()})
