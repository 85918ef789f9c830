"""The nets, their first weights and their data. Each net is written once, for every engine."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

Library = Any
Net = Any

CLASSES = 10
LATENT = 100
DROPOUT = 0.25


def residual(nn: Library, body: Net, shortcut: Net) -> Net:
    class Residual(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.body, self.shortcut = body, shortcut

        def forward(self, x: Any) -> Any:
            return self.body(x) + self.shortcut(x)

    return Residual()


def conv_norm(nn: Library, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[Net]:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


def conv_norm_relu(nn: Library, inputs: int, outputs: int, stride: int = 1) -> Net:
    return nn.Sequential(*conv_norm(nn, inputs, outputs, stride=stride), nn.ReLU(inplace=True))


def dense_layers(nn: Library, *widths: int) -> list[Net]:
    layers = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return [*layers, nn.Linear(widths[-1], CLASSES)]


def mlp(nn: Library) -> Net:
    return nn.Sequential(*dense_layers(nn, 784, 256, 128))


def lenet(nn: Library) -> Net:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Flatten(), *dense_layers(nn, 400, 120, 84)),
    )


def convnet(nn: Library) -> Net:
    return nn.Sequential(
        *(conv_norm_relu(nn, 1, 32), conv_norm_relu(nn, 32, 32), nn.MaxPool2d(2)),
        *(conv_norm_relu(nn, 32, 64), conv_norm_relu(nn, 64, 64), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(DROPOUT), *dense_layers(nn, 64 * 7 * 7, 128)),
    )


def resnet20(nn: Library) -> Net:
    def block(inputs: int, outputs: int) -> Net:
        stride = outputs // inputs
        body = [conv_norm_relu(nn, inputs, outputs, stride), *conv_norm(nn, outputs, outputs)]
        shortcut = conv_norm(nn, inputs, outputs, 1, stride) if stride > 1 else []
        branches = residual(nn, nn.Sequential(*body), nn.Sequential(*shortcut))
        return nn.Sequential(branches, nn.ReLU(inplace=True))

    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        conv_norm_relu(nn, 3, 16),
        *map(block, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), *dense_layers(nn, 64)),
    )


def resnet9(nn: Library) -> Net:
    def block(width: int) -> Net:
        body = nn.Sequential(conv_norm_relu(nn, width, width), conv_norm_relu(nn, width, width))
        return residual(nn, body, nn.Sequential())

    return nn.Sequential(
        conv_norm_relu(nn, 3, 64),
        *(conv_norm_relu(nn, 64, 128), nn.MaxPool2d(2), block(128)),
        *(conv_norm_relu(nn, 128, 256), nn.MaxPool2d(2)),
        *(conv_norm_relu(nn, 256, 512), nn.MaxPool2d(2), block(512)),
        *(nn.MaxPool2d(4), nn.Flatten(), *dense_layers(nn, 512)),
    )


def lstm(nn: Library) -> Net:
    class RowReader(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm, self.output = nn.LSTM(28, 128, batch_first=True), nn.Linear(128, CLASSES)

        def forward(self, rows: Any) -> Any:
            return self.output(self.lstm(rows)[0][:, -1])

    return RowReader()


def generator(nn: Library, channels: int = 3) -> Net:
    def up(inputs: int, outputs: int, stride: int = 2) -> list[Net]:
        conv = nn.ConvTranspose2d(inputs, outputs, 4, stride, padding=stride - 1, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    last = nn.ConvTranspose2d(64, channels, 4, 2, padding=1, bias=False)
    return nn.Sequential(*up(LATENT, 256, 1), *up(256, 128), *up(128, 64), last, nn.Tanh())


def discriminator(nn: Library, channels: int = 3, batch_norm: bool = True) -> Net:
    def down(inputs: int, outputs: int, normalised: bool = batch_norm) -> list[Net]:
        conv = nn.Conv2d(inputs, outputs, 4, 2, padding=1, bias=False)
        norm = [nn.BatchNorm2d(outputs)] if normalised else []
        return [conv, *norm, nn.LeakyReLU(0.2, inplace=True)]

    last = nn.Conv2d(256, 1, 4, bias=False)
    return nn.Sequential(*down(channels, 64, False), *down(64, 128), *down(128, 256), last, nn.Flatten())


def critic(nn: Library) -> Net:
    return discriminator(nn, batch_norm=False)


@dataclass(frozen=True)
class Workload:
    nets: tuple[Callable[[Library], Net], ...]  # A classifier, or a generator and a discriminator.
    sample_shape: tuple[int, ...]
    batch_size: int
    cpu_target: float
    gpu_target: float
    learning_rate: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    gradient_penalty: float = 0.0  # With one, a GAN plays the Wasserstein game.

    @property
    def is_gan(self) -> bool:
        return len(self.nets) == 2

    def batches(self, count: int = 16) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Images with their labels, or with latent vectors for a GAN.

        The classes can be learnt, so the loss falls. Each image comes with several labels, so it
        never falls to zero, where gradients would vanish.
        """
        random = np.random.default_rng(0)
        prototypes = random.standard_normal((CLASSES, *self.sample_shape), np.float32)
        for index in range(count):
            if index % 4 == 0:
                classes = random.integers(CLASSES, size=self.batch_size)
                noise = random.standard_normal((self.batch_size, *self.sample_shape), np.float32)
                images = np.tanh(prototypes[classes] + noise)
            if self.is_gan:
                yield images, random.standard_normal((self.batch_size, LATENT, 1, 1), np.float32)
            else:
                wrong = random.integers(CLASSES, size=self.batch_size)
                yield images, np.where(random.random(self.batch_size) < 0.2, wrong, classes)


WORKLOADS = {
    "mlp": Workload((mlp,), (784,), 64, 1.5, 2.0),
    "lenet": Workload((lenet,), (1, 28, 28), 64, 4.0, 2.0),
    "convnet": Workload((convnet,), (1, 28, 28), 128, 2.5, 1.2),
    "resnet20": Workload((resnet20,), (3, 32, 32), 128, 2.0, 1.2),
    "resnet9": Workload((resnet9,), (3, 32, 32), 64, 2.5, 1.2),
    "dcgan": Workload((generator, discriminator), (3, 32, 32), 64, 1.7, 2.0, 2e-4, (0.5, 0.999)),
    "wgan-gp": Workload((generator, critic), (3, 32, 32), 64, 1.4, 2.0, 1e-4, (0.5, 0.9), 10.0),
    "lstm": Workload((lstm,), (28, 28), 64, 1.6, 2.0),
}


def first_weights(position: int, shape: tuple[int, ...]) -> np.ndarray:
    """For the `position`-th product or convolution of a net, in PyTorch's layout and scale."""
    uniform = np.random.default_rng(position).random(shape, np.float32)
    return (2 * uniform - 1) / math.sqrt(math.prod(shape[1:]))
