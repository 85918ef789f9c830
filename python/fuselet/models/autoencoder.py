"""Nets that rebuild their input from a small code."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.models._layers import layer_class, sample_shape
from fuselet.models.mlp import MLP


class Autoencoder(nn.Module):
    """`decoder(encoder(x))`. With `noise` or `masking` it is a denoising autoencoder (Vincent et al.).

    In training, the input then gets Gaussian noise with that standard deviation, and that share of its
    elements is zeroed. The loss should compare the output with the clean input.
    """

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, noise: float = 0.0, masking: float = 0.0
    ) -> None:
        if not (noise >= 0 and 0 <= masking < 1):
            raise ValueError(f"expected noise >= 0 and 0 <= masking < 1, but got {noise} and {masking}")
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.noise, self.masking = noise, masking

    def corrupt(self, x: Tensor) -> Tensor:
        """The input with the noise and the masking that training adds."""
        if self.noise:
            x = x + self.noise * _core.randn_like(x)
        return x * (_core.rand_like(x) >= self.masking) if self.masking else x

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.decoder(self.encoder(self.corrupt(x) if self.training else x))
        return output


class DenseAutoencoder(Autoencoder):
    """Dense layers of `widths` down to the code, and their mirror image. Code and output are linear."""

    def __init__(
        self,
        input_shape: int | Sequence[int],
        widths: Sequence[int] = (256,),
        code_size: int = 32,
        noise: float = 0.0,
        masking: float = 0.0,
    ) -> None:
        shape = sample_shape(input_shape)
        sizes = [math.prod(shape), *widths, code_size]
        super().__init__(MLP(sizes), MLP(sizes[::-1]).append(nn.Unflatten(1, shape)), noise, masking)


class ConvAutoencoder(Autoencoder):
    """For signals, images or volumes of any size. Code and output are linear.

    Each of `widths` is a convolution that halves the map, and a transposed one doubles it again.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        widths: Sequence[int] = (32, 64),
        code_size: int = 32,
        noise: float = 0.0,
        masking: float = 0.0,
    ) -> None:
        channels, *sides = sample_shape(input_shape)
        if not widths or not sides or min(sides) < 2 ** len(widths):
            raise ValueError(f"input_shape {input_shape} has no map to halve for each of the widths {widths}")
        conv, transposed = layer_class("Conv", len(sides)), layer_class("ConvTranspose", len(sides))
        down: list[nn.Module] = []
        up: list[nn.Module] = []
        for outer, inner in pairwise([channels, *widths]):
            odd = [side % 2 for side in sides]
            down += [conv(outer, inner, 4, 2, 1), nn.ReLU()]
            up = [nn.ReLU(), transposed(inner, outer, 4, 2, 1, output_padding=odd), *up]
            sides = [side // 2 for side in sides]
        smallest = (widths[-1], *sides)
        encoder = nn.Sequential(*down, nn.Flatten(), nn.Linear(math.prod(smallest), code_size))
        decoder = nn.Sequential(nn.Linear(code_size, math.prod(smallest)), nn.Unflatten(1, smallest), *up)
        super().__init__(encoder, decoder, noise, masking)
