"""The trainers of Boltzmann machines."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal

from fuselet import _core, distributed, nn
from fuselet._core import Tensor
from fuselet._counts import positive
from fuselet.autograd import no_grad
from fuselet.boltzmann import pictures
from fuselet.boltzmann.chains import Chains
from fuselet.boltzmann.coding import Piece, in_pieces
from fuselet.boltzmann.learner import Learner, Settings
from fuselet.boltzmann.model import Model
from fuselet.boltzmann.partition import Enumeration
from fuselet.boltzmann.penalties import Penalties
from fuselet.boltzmann.rbm import RBM
from fuselet.data.images import is_image_shape
from fuselet.optim import SGD, Adam, Optimizer
from fuselet.train import BaseTrainer
from fuselet.train.schedules import Schedule

_SGD_RATE, _ADAM_RATE = 0.05, 1e-3
_PROBE_ROWS = 256
_PICTURED = 64


class BoltzmannTrainer(BaseTrainer):
    """Maximum likelihood, from the statistics of the clamped and of the free machine. Labels are ignored.

    `method` is "pcd", "cd", "noise" or "pt" (with `temperatures`), and runs `chains` chains for `k` sweeps an
    update. `optimizer` is an optimizer, or its class, which then gets `lr`. By default it is SGD at 0.05 or,
    with Gaussian or rectified units, Adam at 0.001. `whitening` turns the weights' gradient into an
    approximate natural one. `penalty` maps the model to a loss to add, and `sparsity` is a target for the
    hidden units' mean.

    `clamped_sweeps` infer the hidden units where that is not exact. Validation anneals in `ais_steps`.
    `check_data=False` drops the check of the data's range, which outside `fit` makes a GPU wait at each step.
    """

    default_epochs = 20
    default_batch_size = 100
    _trains: ClassVar[type[nn.Module]] = Model

    def __init__(
        self,
        model: nn.Module,
        method: str | None = None,
        k: int = 1,
        lr: float | None = None,
        *,
        chains: int | None = None,
        temperatures: int | Sequence[float] | None = None,
        optimizer: Optimizer | Callable[..., Optimizer] | None = None,
        schedule: Schedule = "linear",
        schedule_every: Literal["update", "epoch"] | None = None,
        centering: bool = True,
        whitening: bool = False,
        init_biases: bool = True,
        weight_decay: float = 0.0,
        l1_decay: float = 0.0,
        penalty: Callable[[Any], Tensor] | None = None,
        sparsity: float | None = None,
        sparsity_cost: float = 1.0,
        clamped_sweeps: int = 10,
        ais_steps: int = 1000,
        check_data: bool = True,
    ) -> None:
        if not isinstance(model, self._trains):
            wanted = (
                "a Boltzmann machine"
                if self._trains is Model
                else f"a fuselet.boltzmann.{self._trains.__name__}"
            )
            raise TypeError(f"{type(self).__name__} trains {wanted}, but got {type(model).__name__}")
        machines = [module for module in model.modules() if isinstance(module, Model)]
        self.optimizer = _make_optimizer(model, machines, optimizer, lr)
        super().__init__(model, [self.optimizer], self._shaped(schedule), schedule_every)
        sweeps = positive("clamped_sweeps", clamped_sweeps)
        penalties = Penalties(weight_decay, l1_decay, penalty, sparsity, sparsity_cost)
        settings = Settings(centering, whitening, init_biases, sweeps, penalties)
        self.learners = [
            Learner(
                m,
                self.optimizer,
                Chains(m, method or self._usual_method(m), k, chains, temperatures),
                settings,
            )
            for m in machines
        ]
        self.ais_steps, self.check_data = positive("ais_steps", ais_steps), check_data
        self.sample_shape: tuple[int, ...] | None = None
        self._bottom = machines[0]
        self._probe: Tensor | None = None  # Some training samples, for the epoch's scores.
        self._vouched = False  # Whether this `fit` has seen its batches pass the check.
        self._mean_weight = 0.0  # Of the samples of this `fit`.

    def _shaped(self, schedule: Schedule) -> Schedule:
        return schedule

    def _usual_method(self, machine: Model) -> str:
        # Two unbounded layers can lose their finite Z on the way, and a persistent chain would then run off.
        return "pcd" if any(layer.units.discrete for layer in machine.layers) else "cd"

    def step(self, batch: Any) -> dict[str, Tensor]:
        """Makes one update. "gap" is the mean square of the last bias's gradient."""
        v, _, weights = self.unpack(batch)
        with no_grad():
            given = v.to(self._bottom.offset_0.dtype)
            v = self._bottom.coding.columns(given)
            if len(v) == 0:
                raise ValueError("the batch has no samples")
            if weights is not None and weights.shape != (len(v),):
                raise ValueError(
                    f"{len(v)} samples need as many weights, but these have shape {weights.shape}"
                )
            if self.check_data and not (self.fitting and self._vouched):
                self._check(given, weights)
                self._vouched = True
            return {"gap": self._update(v, None if weights is None else self._relative(weights).to(v.dtype))}

    def _relative(self, weights: Tensor) -> Tensor:
        """To the mean of all the data where that is known. A batch's own mean would bias the gradient."""
        weights = weights.double()
        mean = self._mean_weight if self.fitting else distributed.average(weights.mean())[0]
        return _core.where(weights > 0, weights / mean, 0.0)

    def _check(self, v: Tensor, weights: Tensor | None) -> None:
        self._bottom.coding.check(v)
        if weights is not None and not ((weights >= 0) & weights.isfinite()).all():
            raise ValueError(
                f"sample weights must be finite and at least 0, but the least is {weights.min().item()}"
            )

    def _update(self, v: Tensor, weights: Tensor | None) -> Tensor:
        return self.learners[0].update(v, weights)

    def prepare(self, dataset: Any) -> None:
        self._probe, self._vouched = None, False  # Augmentation may yet take the first batch out of range.
        pieces = self._inspected(dataset)
        if not self.learners[0].started:
            self.learners[0].start(pieces)
        for _ in pieces:
            pass
        if not self._mean_weight:
            raise ValueError("all sample weights are 0")

    def _inspected(self, dataset: Any) -> Iterator[Piece]:
        self._mean_weight = 0.0
        for piece, weights in in_pieces(dataset, self.device, self.sample_weight):
            v = self._bottom.placed(piece)
            if self.check_data:
                self._check(v, weights)
            self._mean_weight += (len(v) if weights is None else weights.double().sum().item()) / len(dataset)
            if self._probe is None:
                self._probe, self.sample_shape = v[:_PROBE_ROWS].clone(), tuple(v.shape[1:])
            yield v, weights

    def epoch_scores(self) -> dict[str, float]:
        if any(learner.model.broken_parameter() for learner in self.learners):
            return {"reconstruction_error": math.nan}  # The loop then goes back to the last good weights.
        scores = {} if self._probe is None else self._errors(self._probe)
        if (rates := self.learners[0].chains.swap_rates) is not None:
            scores["swap_rate"] = rates.min().item()
        return scores

    def evaluate(self, data: Any, batch_size: int | None = None) -> dict[str, float]:
        """The log-likelihood, or its variational bound where it is slow to sum out the hidden units."""
        model = self._bottom
        v = self._all_of(data, batch_size)
        is_quick = Enumeration(model, visible_given=True).is_quick(len(v))
        score = model.log_likelihood if is_quick else model.variational_bound
        estimate = score(v, steps=self.ais_steps)
        scores = {"log_likelihood": estimate.value} | ({"stderr": estimate.stderr} if estimate.stderr else {})
        return scores | self._errors(v)

    def _all_of(self, data: Any, batch_size: int | None) -> Tensor:
        return self._bottom.placed(
            _core.cat([batch[0] for batch in self.batches(data, max(batch_size or 0, 2048))])
        )

    def _reconstructions(self, v: Tensor) -> dict[str, Tensor]:
        return {"reconstruction_error": self._bottom.reconstruct(v, self.learners[0].settings.clamped_sweeps)}

    def _errors(self, v: Tensor) -> dict[str, float]:
        """The squared error of a sample, for each way to reconstruct it."""
        columns = self._bottom.coding.columns
        if not self.check_data:
            v = columns(v).clamp(*self._bottom.layers[0].units.bounds)
        errors = {name: columns(found) - columns(v) for name, found in self._reconstructions(v).items()}
        return {name: float(error.square().sum(1).mean()) for name, error in errors.items()}

    def pictures(self) -> dict[str, Tensor]:
        model, shape, latest = self._bottom, self.sample_shape, self.learners[0].chains.latest
        if shape is None or not is_image_shape(shape) or math.prod(shape) != model.coding.layer.width:
            return {}
        drawn = {"filters": pictures.draw_filters(model, shape, count=_PICTURED)}
        if latest is not None and len(self.learners) == 1:
            means = model.coding.means(model.visible_means([x[:_PICTURED] for x in latest]))
            drawn["samples"] = pictures.draw_samples(means, shape)
        return drawn

    def local_state(self) -> dict[str, Any]:
        return {"learners": [learner.state_dict() for learner in self.learners]}

    def load_local_state(self, state: dict[str, Any]) -> None:
        for learner, saved in zip(self.learners, state["learners"], strict=True):
            learner.load_state_dict(saved)

    def describe(self) -> dict[str, Any]:
        name, arguments = type(self.model).__name__, self.model.arguments()
        return {"kind": "boltzmann", "model": name, "arguments": arguments, "sample_shape": self.sample_shape}


class RBMTrainer(BoltzmannTrainer):
    """Trains an `RBM`. The arguments are those of `BoltzmannTrainer`."""

    _trains = RBM


def _make_optimizer(
    model: nn.Module,
    machines: list[Model],
    given: Optimizer | Callable[..., Optimizer] | None,
    lr: float | None,
) -> Optimizer:
    if isinstance(given, Optimizer):
        if lr is not None:
            raise ValueError("lr is for an optimizer that the trainer makes: this one has its own")
        optimizer = given
    elif given is not None:
        optimizer = given(model.parameters(), **({} if lr is None else {"lr": lr}))
    elif all(layer.units.discrete for machine in machines for layer in machine.layers):
        optimizer = SGD(model.parameters(), _SGD_RATE if lr is None else lr)
    else:
        optimizer = Adam(model.parameters(), _ADAM_RATE if lr is None else lr)
    if optimizer.needs_closure:
        raise ValueError(f"{type(optimizer).__name__} needs the loss, and sampling gives only its gradient")
    return optimizer
