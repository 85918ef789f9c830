"""Trains a GAN on the loop that all trainers share."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet._counts import require_counts
from fuselet.autograd import set_grad_enabled
from fuselet.data import classes_of
from fuselet.data.images import is_image_shape
from fuselet.gan.augment import DiffAugment
from fuselet.gan.description import description_of
from fuselet.gan.measures import Extractor, measure
from fuselet.gan.model import GAN
from fuselet.gan.objectives import Objective, gradient_penalty, objective_of, r1_penalty
from fuselet.gan.pictures import sample_grid
from fuselet.optim import Adam, Optimizer
from fuselet.train.base import BaseTrainer, Scalars
from fuselet.train.schedules import Schedule

Augment = Callable[[Tensor], Tensor]

_BETAS = 0.5, 0.99
_SURVEY_BATCH_SIZE = 256
_VALIDATION_SAMPLES = 2000
_STEPS_BETWEEN_PICTURES = 200  # At least, since a small set's epoch takes less time than its picture.


class GANTrainer(BaseTrainer):
    """Each batch updates the discriminator, and every `discriminator_steps`-th batch the generator too.

    `objective` is "minimax", "non-saturating", "least-squares", "hinge", "wasserstein" or an `Objective`.
    `gradient_penalty`, which "wasserstein" needs, and `r1` weigh the two penalties. `lr` is the
    generator's rate, and the discriminator's too unless it has its own. `optimizers`, the generator's and
    the discriminator's, replace Adam. Samples come from an average of the generator with the decay
    `average_decay`. `diff_augment` distorts all that the discriminator sees. `extractor` gives the features
    for validation. Where a setting is None, `gan.recipe` decides.
    """

    def __init__(
        self,
        gan: GAN,
        objective: str | Objective = "non-saturating",
        *,
        lr: float | None = None,
        discriminator_lr: float | None = None,
        betas: tuple[float, float] | None = None,
        optimizers: tuple[Optimizer, Optimizer] | None = None,
        discriminator_steps: int = 1,
        gradient_penalty: float | None = None,
        r1: float | None = None,
        average_decay: float = 0.999,
        diff_augment: bool | Augment | None = None,
        extractor: Extractor | None = None,
        schedule: Schedule = None,
        schedule_every: Literal["update", "epoch"] | None = None,
    ) -> None:
        if not isinstance(gan, GAN):
            raise TypeError(f"GANTrainer needs a fuselet.gan.GAN, but got {type(gan).__name__}")
        require_counts(discriminator_steps=discriminator_steps)
        if not 0 <= average_decay < 1:
            raise ValueError(f"average_decay must be from 0 up to, but not, 1; got {average_decay}")
        if optimizers is None:
            optimizers = _adams(gan, lr, discriminator_lr, betas or _BETAS)
        elif (lr, discriminator_lr, betas) != (None, None, None):
            raise ValueError("optimizers bring their own settings: give either them, or lr and betas")
        super().__init__(gan, optimizers, schedule, schedule_every)
        self.gan = gan
        self.generator_optimizer, self.discriminator_optimizer = optimizers
        _require_owner(self.generator_optimizer, gan.generator, "first", "generator")
        _require_owner(self.discriminator_optimizer, gan.discriminator, "second", "discriminator")
        self.objective = objective_of(objective)
        if gradient_penalty is None:
            gradient_penalty = gan.recipe.gradient_penalty if self.objective.needs_gradient_penalty else 0.0
        self.gradient_penalty = gradient_penalty
        self.r1 = (0.0 if self.gradient_penalty else gan.recipe.r1) if r1 is None else r1
        self._check_penalties()
        self.discriminator_steps = discriminator_steps
        self.diff_augment = DiffAugment() if diff_augment is True else diff_augment or None
        self.extractor = extractor
        self._chooses_augment = diff_augment is None
        self._update_average = gan.average.updater(gan.generator, average_decay)
        self._class_names: list[str] | None = None
        self._steps = self._pictured = 0
        self._knows_range = gan.scaling is None or gan.scaling.is_fitted

    def step(self, batch: Any) -> Scalars:
        """Takes samples, or (samples, labels). Without `fit`, the first batch stands for the data's range."""
        gan = self.gan
        real, labels, weights = self.unpack(batch)
        real = self._in_network_units(real)
        conditions = gan.conditions(labels if gan.classes else None, len(real))
        mean = Tensor.mean if weights is None else partial(_weighted_mean, weights)
        rounds, turn = divmod(self._steps + 1, self.discriminator_steps)

        # Both updates use these samples: the discriminator's does not change them.
        with set_grad_enabled(turn == 0):
            fake = gan.generator(gan.noise(len(real)), *conditions)
        if fake.shape != real.shape:
            raise ValueError(
                f"the generator makes samples of shape {fake.shape[1:]}, but the data's is {real.shape[1:]}"
            )
        scalars = self._update_discriminator(real, fake.detach(), conditions, mean)
        if turn == 0:
            loss = mean(self.objective.generator(self._scores(self._augmented(fake), conditions)))
            self.descend(self.generator_optimizer, loss)
            self._update_average(rounds - 1)
            scalars["generator_loss"] = loss.detach()
        self._steps += 1
        return scalars

    def _update_discriminator(
        self, real: Tensor, fake: Tensor, conditions: tuple[Tensor, ...], mean: Callable[[Tensor], Tensor]
    ) -> dict[str, Tensor]:
        real, fake = self._augmented(real).detach().requires_grad_(self.r1 > 0), self._augmented(fake)
        real_scores, fake_scores = self._scores(real, conditions), self._scores(fake, conditions)
        loss = mean(self.objective.real(real_scores)) + mean(self.objective.fake(fake_scores))
        scalars = {"discriminator_loss": loss.detach()}
        if self.r1:
            penalty = r1_penalty(real_scores, real)
            loss, scalars["r1"] = loss + self.r1 * penalty, penalty.detach()
        if self.gradient_penalty:
            penalty = gradient_penalty(partial(self._scores, conditions=conditions), real, fake)
            loss, scalars["gradient_penalty"] = loss + self.gradient_penalty * penalty, penalty.detach()
        self.descend(self.discriminator_optimizer, loss)
        return scalars

    def _scores(self, samples: Tensor, conditions: tuple[Tensor, ...]) -> Tensor:
        scores: Tensor = self.gan.discriminator(samples, *conditions)
        return scores

    def _augmented(self, samples: Tensor) -> Tensor:
        return samples if self.diff_augment is None else self.diff_augment(samples)

    def _in_network_units(self, data: Tensor) -> Tensor:
        data = self.gan.checked(data)
        if self.gan.scaling is None:
            return data
        if not self._knows_range:
            self._fit_range([data])
        scaled: Tensor = self.gan.scaling(data)
        return scaled

    def _fit_range(self, batches: Any) -> None:
        if self.gan.scaling is not None and not self.gan.scaling.is_fitted:
            self.gan.scaling.fit(batches)
        self._knows_range = True

    def prepare(self, dataset: Any) -> None:
        gan, self._class_names = self.gan, classes_of(dataset)
        self.default_epochs = math.ceil(gan.recipe.samples / len(dataset))
        if self._chooses_augment:
            self.diff_augment = DiffAugment() if len(dataset) < gan.recipe.augment_below else None
        self._fit_range(gan.checked(self.unpack(b).input) for b in self.batches(dataset, _SURVEY_BATCH_SIZE))
        if gan.classes:
            counts = _core.zeros(gan.classes, dtype=_core.float64, device=self.device)
            for batch in map(self.unpack, self.batches(dataset, _SURVEY_BATCH_SIZE)):
                (labels,) = gan.conditions(batch.target, len(batch.input))
                counts = counts.scatter_add(0, labels, _core.ones_like(labels, dtype=counts.dtype))
            gan.class_shares.copy_(counts / counts.sum())

    def evaluate(self, data: Any, batch_size: int | None = None) -> dict[str, Any]:
        """`fuselet.gan.measure` of 2,000 samples."""
        return measure(self.gan, data, _VALIDATION_SAMPLES, extractor=self.extractor)._asdict()

    def pictures(self) -> dict[str, Tensor]:
        if self.progress < 1 and self._steps - self._pictured < _STEPS_BETWEEN_PICTURES:
            return {}
        self._pictured = self._steps
        return {"samples": sample_grid(self.gan)} if is_image_shape(self.gan.sample(1).shape[1:]) else {}

    def local_state(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def load_local_state(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]

    def describe(self) -> dict[str, Any]:
        names = self._class_names or list(map(str, range(self.gan.classes or 0)))
        return description_of(self.gan) | {"class_names": names if self.gan.classes else None}

    def _check_penalties(self) -> None:
        for name, weight in {"gradient_penalty": self.gradient_penalty, "r1": self.r1}.items():
            if not weight >= 0:
                raise ValueError(f"{name} must be at least 0, but got {weight}")
            if weight:
                self.gan.expect_penalty(name)


def _adams(
    gan: GAN, lr: float | None, discriminator_lr: float | None, betas: tuple[float, float]
) -> tuple[Optimizer, Optimizer]:
    if discriminator_lr is None:
        discriminator_lr = gan.recipe.discriminator_lr if lr is None else lr
    return (
        Adam(gan.generator.parameters(), gan.recipe.lr if lr is None else lr, betas),
        Adam(gan.discriminator.parameters(), discriminator_lr, betas),
    )


def _require_owner(optimizer: Optimizer, network: nn.Module, place: str, name: str) -> None:
    own = set(map(id, network.parameters()))
    if not all(id(parameter) in own for group in optimizer.param_groups for parameter in group["params"]):
        raise ValueError(f"the {place} optimizer must hold the {name}'s parameters and no others")


def _weighted_mean(weights: Tensor, losses: Tensor) -> Tensor:
    return (losses.reshape(len(weights), -1).mean(1) * weights).sum() / weights.sum().clamp_min(1e-30)
