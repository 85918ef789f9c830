"""A generator and a discriminator together, and the drawing of samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet._counts import at_least, positive, positive_sizes
from fuselet.autograd import no_grad
from fuselet.gan.average import BATCH_NORMS, MovingAverage
from fuselet.gan.scaling import Scaling
from fuselet.nn._modes import evaluating

Labels = int | Sequence[int] | Tensor | None

_BATCH_SIZE = 128


class Recipe(NamedTuple):
    """The settings that `GANTrainer` uses where it is given none."""

    lr: float = 2e-4
    discriminator_lr: float = 2e-4
    gradient_penalty: float = 10.0  # For an objective that needs one.
    r1: float = 0.0  # For any other.
    samples: int = 640_000  # Training lasts for as many epochs as show about this many.
    augment_below: int = 0  # A set with fewer samples is trained with differentiable augmentation.


class GAN(nn.Module):
    """Any pair of networks: `generator(noise)` gives samples, and `discriminator(samples)` their scores.

    The noise is standard normal, of shape (N, *latent_shape). A score is a logit, so the discriminator ends
    in no sigmoid. With `classes`, both networks take a second argument, the labels. They see the data as it
    is, unless a `scaling` is given.
    """

    recipe: ClassVar[Recipe] = Recipe()
    class_shares: Tensor  # In the training data.
    sample_shape: tuple[int, ...] | None = None  # Known beforehand for the built-in networks alone.

    def __init__(
        self,
        generator: nn.Module,
        discriminator: nn.Module,
        latent_shape: int | Sequence[int],
        *,
        classes: int | None = None,
        scaling: Scaling | None = None,
    ) -> None:
        super().__init__()
        for name, network in {"generator": generator, "discriminator": discriminator}.items():
            if not isinstance(network, nn.Module) or next(network.parameters(), None) is None:
                raise TypeError(
                    f"the {name} must be a Module with parameters, but got {type(network).__name__}"
                )
        if isinstance([*discriminator.modules()][-1], nn.Sigmoid):
            raise ValueError(
                "the discriminator must give logits, but it ends in a Sigmoid: remove that layer"
            )
        self.latent_shape = positive_sizes("latent_shape", latent_shape)
        self.classes = classes = optional_size("classes", classes)
        self.generator = generator
        self.discriminator = discriminator
        self.average = MovingAverage(generator)
        self.scaling = scaling
        self.register_buffer("class_shares", _core.full((classes,), 1 / classes) if classes else None)
        self.to(self._weight.device)

    @property
    def _weight(self) -> Tensor:
        return next(self.generator.parameters())

    def noise(self, count: int, generator: _core.Generator | None = None) -> Tensor:
        """Standard normal draws (count, *latent_shape), on the generator's device."""
        weight = self._weight
        return _core.randn(
            count, *self.latent_shape, generator=generator, dtype=weight.dtype, device=weight.device
        )

    def sample(
        self, count: int, labels: Labels = None, *, generator: _core.Generator | None = None
    ) -> Tensor:
        """New samples, in the data's own range.

        `labels` is one class for all or a class for each. Without it, classes are as frequent as in the data.
        """
        count = at_least("the number of samples", count, 0)
        noise = self.noise(count, generator)
        return self.forward(noise, self._random_labels(count, generator) if labels is None else labels)

    @no_grad()
    def forward(self, noise: Tensor, labels: Labels = None) -> Tensor:
        """The samples for this noise. Each depends on its own noise alone, and no statistic moves."""
        if noise.shape[1:] != self.latent_shape:
            expected = ", ".join(map(str, self.latent_shape))
            raise ValueError(f"the noise must have shape (N, {expected}), but got {noise.shape}")
        inputs = (noise.to(self._weight.device, self._weight.dtype), *self.conditions(labels, len(noise)))
        network, parts = self.best_generator(), []
        with evaluating(network):
            for batch in zip(*[x.split(_BATCH_SIZE) for x in inputs], strict=True):
                samples = network(*batch)
                parts.append(samples if self.scaling is None else self.scaling.restore(samples))
                _core.evaluate()
        return _core.cat(parts)

    def interpolate(self, start: Tensor, end: Tensor, steps: int = 8, labels: Labels = None) -> Tensor:
        """Samples along the arc between each pair of noise vectors, of shape (N, steps, ...).

        The straight line would pass through short vectors, of a kind that the generator has never seen.
        """
        if start.shape != end.shape:
            raise ValueError(f"start and end must have one shape, but got {start.shape} and {end.shape}")
        positive("steps", steps)
        first, last = start.flatten(1).unsqueeze(1), end.flatten(1).unsqueeze(1)
        cosine = (first * last).sum(2, keepdim=True) / (_length(first) * _length(last)).clamp_min(1e-30)
        angle = cosine.clamp(-1 + 1e-6, 1 - 1e-6).acos()  # Equal vectors have a small angle, not none.
        share = _core.linspace(0, 1, steps, dtype=start.dtype, device=start.device).unsqueeze(1)
        path = (((1 - share) * angle).sin() * first + (share * angle).sin() * last) / angle.sin()
        repeated = [x.unsqueeze(1).expand(-1, steps).flatten() for x in self.conditions(labels, len(start))]
        samples = self.forward(path.reshape(-1, *start.shape[1:]), *repeated)
        return samples.unflatten(0, (len(start), steps))

    def best_generator(self) -> nn.Module:
        """The network that draws the samples: the moving average, once a trainer has started it."""
        self.average.settle(self.generator, self._run_on_noise)
        return self.average.network if self.average.in_use else self.generator

    def conditions(self, labels: Labels, count: int) -> tuple[Tensor, ...]:
        """What follows the networks' first argument: a label for each of `count` samples, or nothing."""
        if self.classes is None:
            if labels is not None:
                raise ValueError("this GAN takes no labels, because it was built without classes=")
            return ()
        if labels is None:
            raise ValueError(f"this GAN has {self.classes} classes, so it needs labels")
        labels = _core.as_tensor(labels)
        if (labels.is_floating_point() and count) or labels.shape not in ((), (count,)):
            found = f"{labels.dtype} of shape {labels.shape}"
            raise ValueError(f"labels must be one integer, or {count} of them, but got {found}")
        if labels.device.type == "cpu" and labels.numel():  # On a GPU, the networks' own lookups check them.
            for label in int(labels.min()), int(labels.max()):
                if not 0 <= label < self.classes:
                    raise ValueError(
                        f"label {label} is not one of this GAN's classes, 0 to {self.classes - 1}"
                    )
        return (labels.to(self._weight.device, _core.int64).expand(count),)

    def expect_penalty(self, name: str) -> None:
        """A penalty needs each sample's own slope, so no layer of the discriminator may mix the samples."""
        if any(isinstance(layer, BATCH_NORMS) for layer in self.discriminator.modules()):
            raise ValueError(
                f"{name} needs each sample's own slope, but the discriminator's batch norm mixes the "
                f"samples: use layer norm or none, or set {name}=0"
            )

    def checked(self, data: Tensor) -> Tensor:
        """A batch of data in the networks' floating-point type."""
        if self.sample_shape is not None and data.shape[1:] != self.sample_shape:
            raise ValueError(
                f"this GAN makes samples of shape {self.sample_shape}, but the data's is {data.shape[1:]}"
            )
        return data if data.is_floating_point() else data.to(self._weight.dtype)

    def state_dict(self, **options: Any) -> dict[str, Any]:
        self.average.settle(self.generator, self._run_on_noise)
        return super().state_dict(**options)

    def _random_labels(self, count: int, generator: _core.Generator | None = None) -> Tensor | None:
        if self.classes is None:
            return None
        draws = _core.rand(count, 1, generator=generator, device=self._weight.device)
        return (draws >= self.class_shares.cumsum(0)[:-1]).sum(1)

    def _run_on_noise(self, network: nn.Module) -> None:
        network(self.noise(_BATCH_SIZE), *self.conditions(self._random_labels(_BATCH_SIZE), _BATCH_SIZE))


def optional_size(name: str, size: int | None) -> int | None:
    return None if size is None else positive(name, size)


def _length(vectors: Tensor) -> Tensor:
    return vectors.norm(dim=-1, keepdim=True)
