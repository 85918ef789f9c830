"""GANs that fit their networks to the shape of the data, and their units to its range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet import nn
from fuselet._counts import positive, positive_sizes
from fuselet.gan import networks
from fuselet.gan.model import GAN, Recipe, optional_size
from fuselet.gan.networks import Norm
from fuselet.gan.scaling import Scaling


class BuiltInGAN(GAN):
    arguments: dict[str, Any]  # Those that make the same networks again.
    discriminator: networks.Discriminator

    def expect_penalty(self, name: str) -> None:
        if self.arguments["norm"] == "auto":
            self.discriminator.use_layer_norm()
            self.arguments["norm"] = "layer"
        super().expect_penalty(name)


class DCGAN(BuiltInGAN):
    """Radford et al.'s strided convolutions, for images of any (channels, height, width).

    The smallest map has 4 * `width` channels, and each larger one half as many. By default `width` is 64,
    or 32 for images of one channel. `norm` is the discriminator's normalisation: "auto" is batch norm, which
    learns fastest, or layer norm once a trainer uses a penalty.
    """

    recipe = Recipe(lr=4e-4, discriminator_lr=4e-4, augment_below=5000)

    def __init__(
        self,
        image_shape: Sequence[int],
        *,
        classes: int | None = None,
        latent_size: int = 100,
        width: int | None = None,
        norm: Norm = "auto",
    ) -> None:
        shape = positive_sizes("image_shape", image_shape)
        if len(shape) != 3:
            raise ValueError(f"image_shape must be (channels, height, width), but got {image_shape}")
        if width is None:
            width = 32 if shape[0] == 1 else 64
        latent_size, width = positive("latent_size", latent_size), positive("width", width)
        classes = optional_size("classes", classes)
        generator = networks.convolutional_generator(shape, latent_size, width, classes)
        discriminator = networks.convolutional_discriminator(shape, width, classes, norm)
        super().__init__(generator, discriminator, latent_size, classes=classes, scaling=Scaling(None))
        self.sample_shape = shape
        self.arguments = {
            "image_shape": shape,
            "classes": classes,
            "latent_size": latent_size,
            "width": width,
            "norm": norm,
        }


class MLPGAN(BuiltInGAN):
    """Two multilayer perceptrons, for a table with `shape` columns or for samples of any other shape."""

    recipe = Recipe(lr=1e-3, discriminator_lr=2e-3, gradient_penalty=0.1, r1=0.2, samples=320_000)

    def __init__(
        self,
        shape: int | Sequence[int],
        *,
        classes: int | None = None,
        latent_size: int = 32,
        hidden: Sequence[int] = (128, 128, 128),
        norm: Norm = "none",
    ) -> None:
        shape, hidden = positive_sizes("shape", shape), positive_sizes("hidden", hidden)
        latent_size, classes = positive("latent_size", latent_size), optional_size("classes", classes)
        is_table = len(shape) == 1
        last = nn.Identity() if is_table else nn.Tanh()
        generator = networks.dense_generator(shape, latent_size, hidden, classes, last)
        discriminator = networks.dense_discriminator(shape, hidden, classes, norm)
        scaling = Scaling(shape[0] if is_table else None)
        super().__init__(generator, discriminator, latent_size, classes=classes, scaling=scaling)
        self.sample_shape = shape
        self.arguments = {
            "shape": shape,
            "classes": classes,
            "latent_size": latent_size,
            "hidden": hidden,
            "norm": norm,
        }
