"""Trains a model to predict targets."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from fuselet import _core, distributed, metrics as all_metrics
from fuselet._core import Tensor
from fuselet.amp import autocast
from fuselet.autograd import no_grad
from fuselet.data import classes_of, preprocessing
from fuselet.metrics import Metric
from fuselet.nn import BCEWithLogitsLoss, Module, functional as F, utils
from fuselet.optim import Adam, Optimizer
from fuselet.train.base import BaseTrainer, Batch, Scalars
from fuselet.train.schedules import Schedule
from fuselet.train.tally import Tally, means

_AS_IT_IS = nullcontext()


class Trainer(BaseTrainer):
    """Minimises `loss(model(x), y) + penalty()`, by default with Adam.

    The default loss is cross-entropy for integer targets and the mean squared error for real ones. `metrics`
    are names or objects of `fl.metrics`, scored in training and in validation. Without them a classifier's
    validation reports accuracy. `clip_norm` bounds the gradient's norm. `mixed_precision` uses bfloat16.
    """

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer | None = None,
        loss: Callable[..., Tensor] | None = None,
        metrics: Iterable[str | Metric] | str | Metric | None = None,
        *,
        schedule: Schedule = None,
        schedule_every: Literal["update", "epoch"] | None = None,
        penalty: Callable[[], Tensor] | None = None,
        clip_norm: float | None = None,
        mixed_precision: bool = False,
    ) -> None:
        self.optimizer = Adam(model.parameters()) if optimizer is None else optimizer
        learned = (
            {"loss": loss} if isinstance(loss, Module) and next(loss.parameters(), None) is not None else {}
        )
        super().__init__(model, [self.optimizer], schedule, schedule_every, **learned)
        optimised = {id(p) for group in self.optimizer.param_groups for p in group["params"]}
        if optimised.isdisjoint(map(id, model.parameters())):
            raise ValueError("the optimizer has none of the model's parameters")
        if not (loss is None or callable(loss)):
            raise TypeError(f"loss must be a function such as F.mse_loss, but got {loss!r}")
        if clip_norm is not None and not clip_norm > 0:
            raise ValueError(f"clip_norm must be positive, but got {clip_norm}")
        if self.optimizer.calls_backward and (clip_norm is not None or distributed.world_size() > 1):
            raise ValueError(
                f"{type(self.optimizer).__name__} works with neither clip_norm nor several ranks"
            )
        self.loss = default_loss if loss is None else loss
        self.penalty, self.clip_norm, self.mixed_precision = penalty, clip_norm, mixed_precision
        self._guesses_metrics = metrics is None
        chosen = [metrics] if isinstance(metrics, str | Metric) else metrics or ()
        self.metrics = [all_metrics.get(metric) for metric in chosen]
        if len({metric.name for metric in self.metrics}) < len(self.metrics):
            raise ValueError(
                f"set .name so that the metrics differ: {[metric.name for metric in self.metrics]}"
            )

    def step(self, batch: Any) -> Scalars:
        batch = self.unpack(batch)
        if not self.optimizer.needs_closure:
            loss = self._differentiate(batch, self.metrics)
            self.optimizer.step()
            return {"loss": loss}
        losses: list[Tensor] = []

        def closure() -> Tensor:
            losses.append(self._differentiate(batch, [] if losses else self.metrics))
            return distributed.average(losses[-1])[0]  # So that all ranks search the same line.

        self.optimizer.step(closure)
        return {"loss": losses[0].detach()}

    def evaluate(self, data: Any, batch_size: int | None = None) -> dict[str, Any]:
        """The mean loss, without the penalty, and the metrics."""
        return self._score(data, batch_size, shard=False)

    def validate(self, data: Any, batch_size: int | None) -> dict[str, Any]:
        if type(self).evaluate is not Trainer.evaluate:
            return super().validate(data, batch_size)
        samples = len(getattr(data, "sampler", None) or data)
        return self._score(data, batch_size, shard=1 < distributed.world_size() <= samples)

    def predict(self, data: Any, batch_size: int | None = None) -> Tensor:
        """The model's outputs for all of `data`, in evaluation mode."""
        outputs = []
        with self.observing(), no_grad(), self._precision():
            for batch in self.batches(data, batch_size):
                outputs.append(self.model(self.unpack(batch).input))
                _core.evaluate()
        if not outputs:
            raise ValueError("there are no samples to predict")
        return _core.cat(outputs)

    def describe(self) -> dict[str, Any]:
        from fuselet.train.architecture import describe_layers

        layers, classes = describe_layers(self.model), classes_of(self.dataset)
        classifies = classes is not None or _is_labelled(self.dataset[0], self.loss)
        return {
            "kind": "custom" if layers is None else "classifier" if classifies else "regressor",
            "classes": classes,
            "preprocessing": preprocessing(self.dataset),
            "layers": layers,
        }

    def start_epoch(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def epoch_scores(self) -> dict[str, Any]:
        return _computed(self.metrics, across_ranks=True)

    def higher_is_better(self, name: str) -> bool:
        known = {metric.name: metric.higher_is_better for metric in self.metrics}
        return known.get(name, super().higher_is_better(name))

    def local_state(self) -> dict[str, Any]:
        return {metric.name: metric.totals for metric in self.metrics if metric.totals is not None}

    def load_local_state(self, state: dict[str, Any]) -> None:
        for metric in self.metrics:
            metric.totals = state[metric.name].to(self.device) if metric.name in state else None

    def _differentiate(self, batch: Batch, metrics: list[Metric]) -> Tensor:
        _, loss = self._forward(batch, metrics)
        if self.penalty is not None:
            loss = loss + self.penalty()
        if self.optimizer.calls_backward:
            return loss
        parameters = self.differentiate(self.optimizer, loss)
        if self.clip_norm is not None:
            utils.clip_grad_norm_(parameters, self.clip_norm)
        return loss.detach()

    def _forward(self, batch: Batch, metrics: list[Metric]) -> tuple[Any, Tensor]:
        x, target, weight = batch
        if target is None:
            raise ValueError("Trainer needs targets: give (x, y), or (x, x) for an autoencoder")
        with self._precision():
            output = self.model(x)
            if isinstance(output, Tensor) and output.shape == (*target.shape, 1):
                output = output.squeeze(-1)
            loss = (
                self.loss(output, target) if weight is None else _weighted(self.loss, output, target, weight)
            )
        for metric in metrics:
            metric.update(output, target)
        return output, loss

    def _score(self, data: Any, batch_size: int | None, shard: bool) -> dict[str, Any]:
        metrics, tally = [_fresh(metric) for metric in self.metrics], Tally()
        accuracy = all_metrics.Accuracy()
        with self.observing(), no_grad():
            for batch in map(self.unpack, self.batches(data, batch_size, shard=shard)):
                output, loss = self._forward(batch, metrics)
                if self._guesses_metrics and batch.target is not None and _has_labels(output, batch.target):
                    accuracy.update(output, batch.target)
                tally.add({"loss": loss}, len(batch.input))
                del output, loss
                _core.evaluate()
        if not (totals := tally.read() if shard else tally.state_dict()):
            raise ValueError("there are no samples to evaluate")
        return means(totals) | _computed([accuracy, *metrics], across_ranks=shard)

    def _precision(self) -> AbstractContextManager[Any]:
        return autocast(self.device.type) if self.mixed_precision else _AS_IT_IS


def default_loss(output: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    if target.dtype.is_floating_point:
        return F.mse_loss(output, target, reduction=reduction)
    if output.shape == target.shape:  # One logit for each label.
        is_binary = _core.checked(((target == 0) | (target == 1)).all(), "unit interval")
        return F.binary_cross_entropy_with_logits(
            output.where(is_binary, math.nan), target, reduction=reduction
        )
    return F.cross_entropy(output, target, reduction=reduction)


def _is_labelled(sample: Any, loss: Any) -> bool:
    """Whether a sample has one class."""
    import numpy as np

    target = sample[1] if isinstance(sample, list | tuple) and len(sample) > 1 else None
    label = np.asarray(target.cpu() if isinstance(target, Tensor) else target)
    return label.size == 1 and (label.dtype.kind in "biu" or isinstance(loss, BCEWithLogitsLoss))


def _has_labels(output: Any, target: Tensor) -> bool:
    if target.dtype.is_floating_point or not isinstance(output, Tensor):
        return False
    return target.shape in (output.shape, output.shape[:1] + output.shape[2:])


def _weighted(loss: Any, output: Any, target: Tensor, weight: Tensor) -> Tensor:
    """The mean of each sample's loss times its weight."""
    if hasattr(loss, "reduction"):
        loss = copy.copy(loss)
        loss.reduction = "none"
        each: Tensor = loss(output, target)
    else:
        each = loss(output, target, reduction="none")
    return (each * weight.reshape(-1, *[1] * (each.ndim - 1))).mean()


def _fresh(metric: Metric) -> Metric:
    twin = copy.copy(metric)
    twin.reset()
    return twin


def _computed(metrics: list[Metric], across_ranks: bool) -> dict[str, Any]:
    scores = {}
    for metric in metrics:
        if metric.totals is not None:
            summed = copy.copy(metric)
            summed.totals = distributed.total(metric.totals)[0] if across_ranks else metric.totals
            scores[metric.name] = summed.compute()
    return scores
