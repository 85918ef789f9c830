"""The built-in generators and discriminators. With `classes`, each takes labels as its second argument."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

from fuselet import _core, nn
from fuselet._core import Tensor

Norm = Literal["auto", "batch", "layer", "spectral", "none"]

_SLOPE = 0.2
_SMALLEST_HALVED = 6  # An axis is halved until it is shorter than this.
_FEWEST_CHANNELS = 16
# With codes as strong as the noise, a generator learns to ignore the noise and draws one image a class.
_CODE_DEVIATION = 0.2


class Generator(nn.Module):
    """Runs `body` on the noise, to which a label adds a learned vector of half its length."""

    def __init__(self, body: nn.Module, latent_size: int, classes: int | None) -> None:
        super().__init__()
        self.body = body
        self.label_codes: nn.Parameter | None = None
        if classes:
            self.label_codes = nn.Parameter(_CODE_DEVIATION * _core.randn(classes, _code_size(latent_size)))

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        if self.label_codes is not None and labels is not None:
            noise = _core.cat([noise, self.label_codes.index_select(0, labels)], 1)
        samples: Tensor = self.body(noise)
        return samples


class Discriminator(nn.Module):
    """A linear score of `body`'s features, plus one of the label's own (Miyato and Koyama's projection)."""

    def __init__(self, body: nn.Module, features: int, classes: int | None, norm: Norm) -> None:
        super().__init__()
        self.body = body
        self.score = nn.Linear(features, 1)
        self.class_scores = nn.Linear(features, classes, bias=False) if classes else None
        if norm == "spectral":
            for layer in list(self.modules()):
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    nn.utils.spectral_norm(layer)

    def forward(self, samples: Tensor, labels: Tensor | None = None) -> Tensor:
        features = self.body(samples)
        scores: Tensor = self.score(features)
        if self.class_scores is not None and labels is not None:
            scores = scores + self.class_scores(features).gather(1, labels.unsqueeze(1))
        return scores

    def use_layer_norm(self) -> None:
        """Swaps each batch norm for a layer norm, which takes over its parameters."""
        for name, layer in list(self.body.named_children()):
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                replacement = nn.GroupNorm(1, layer.num_features)
                replacement.weight, replacement.bias = layer.weight, layer.bias
                self.body.add_module(name, replacement)


def dense_generator(
    shape: Sequence[int], latent_size: int, hidden: Sequence[int], classes: int | None, last: nn.Module
) -> Generator:
    widths = [_input_size(latent_size, classes), *hidden]
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.LeakyReLU(_SLOPE)]
    layers += [nn.Linear(widths[-1], math.prod(shape)), nn.Unflatten(1, tuple(shape)), last]
    return Generator(nn.Sequential(*layers), latent_size, classes)


def dense_discriminator(
    shape: Sequence[int], hidden: Sequence[int], classes: int | None, norm: Norm
) -> Discriminator:
    widths = [math.prod(shape), *hidden]
    layers: list[nn.Module] = [nn.Flatten()]
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        layers += _judging_layers(nn.Linear(inputs, outputs), outputs, norm, nn.BatchNorm1d, depth)
    return Discriminator(nn.Sequential(*layers), widths[-1], classes, norm)


def convolutional_generator(
    image_shape: Sequence[int], latent_size: int, width: int, classes: int | None
) -> Generator:
    stages, smallest = _stages(image_shape, width)
    layers: list[nn.Module] = [
        nn.Linear(_input_size(latent_size, classes), math.prod(smallest), bias=False),
        nn.Unflatten(1, smallest),
    ]
    for stage in reversed(stages):
        enlarge = nn.ConvTranspose2d(
            stage.outputs,
            stage.inputs,
            stage.kernel,
            stage.stride,
            1,
            stage.left_over,
            bias=stage is stages[0],
        )
        layers += [nn.BatchNorm2d(stage.outputs), nn.ReLU(), enlarge]
    return Generator(_with_small_weights(nn.Sequential(*layers, nn.Tanh())), latent_size, classes)


def convolutional_discriminator(
    image_shape: Sequence[int], width: int, classes: int | None, norm: Norm
) -> Discriminator:
    stages, smallest = _stages(image_shape, width)
    layers: list[nn.Module] = []
    for depth, stage in enumerate(stages):
        shrink = nn.Conv2d(stage.inputs, stage.outputs, stage.kernel, stage.stride, 1)
        layers += _judging_layers(shrink, stage.outputs, norm, nn.BatchNorm2d, depth)
    body = _with_small_weights(nn.Sequential(*layers, nn.Flatten()))
    return Discriminator(body, math.prod(smallest), classes, norm)


class _Stage(NamedTuple):
    """A convolution of the discriminator, whose transpose the generator applies."""

    inputs: int
    outputs: int
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    left_over: tuple[int, ...]  # The row or column that halving an odd size drops.


def _stages(image_shape: Sequence[int], width: int) -> tuple[list[_Stage], tuple[int, ...]]:
    """From the image down to the smallest map, and the shape of that map, which has 4 * `width` channels."""
    channels, *sizes = image_shape
    depth = max(2, (max(sizes) // _SMALLEST_HALVED).bit_length())
    stages = []
    for remaining in reversed(range(depth)):
        outputs = max(4 * width >> remaining, min(width, _FEWEST_CHANNELS))
        stride = tuple(2 if size >= _SMALLEST_HALVED else 1 for size in sizes)
        sizes, left_over = map(list, zip(*map(divmod, sizes, stride), strict=True))
        stages.append(_Stage(channels, outputs, tuple(2 + s for s in stride), stride, tuple(left_over)))
        channels = outputs
    return stages, (channels, *sizes)


def _judging_layers(
    layer: nn.Module, outputs: int, norm: Norm, batch_norm: type[nn.BatchNorm1d | nn.BatchNorm2d], depth: int
) -> list[nn.Module]:
    """The first layer is never normalised, which would hide the samples' brightness and contrast."""
    if norm not in get_args(Norm):
        raise ValueError(f"norm must be one of {', '.join(get_args(Norm))}, but got {norm!r}")
    if depth == 0 or norm in ("spectral", "none"):
        return [layer, nn.LeakyReLU(_SLOPE)]
    layer.bias = None
    normalise = (
        nn.GroupNorm(1, outputs) if norm == "layer" else batch_norm(outputs, track_running_stats=False)
    )
    return [layer, normalise, nn.LeakyReLU(_SLOPE)]


def _with_small_weights(net: nn.Module) -> nn.Module:
    """Radford et al.'s start."""
    for parameter in net.parameters():
        if parameter.ndim > 1:
            nn.init.normal_(parameter, std=0.02)
    return net


def _code_size(latent_size: int) -> int:
    return (latent_size + 1) // 2


def _input_size(latent_size: int, classes: int | None) -> int:
    return latent_size + _code_size(latent_size) if classes else latent_size
