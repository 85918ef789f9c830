"""The JSON from which a run's folder makes its GAN again."""

from __future__ import annotations

from typing import Any

from fuselet.gan.builtin import DCGAN, MLPGAN
from fuselet.gan.model import GAN
from fuselet.train.architecture import build_layers, describe_layers

_BUILT_IN: dict[str, type[DCGAN | MLPGAN]] = {"dcgan": DCGAN, "mlp": MLPGAN}


def description_of(gan: GAN) -> dict[str, Any]:
    """A GAN with modules or hooks of the user's own is "custom": only their code can build it."""
    for name, architecture in _BUILT_IN.items():
        if type(gan) is architecture:
            return {"kind": "gan", "architecture": name, "arguments": gan.arguments}
    networks = [describe_layers(gan.generator), describe_layers(gan.discriminator)]
    if type(gan) is not GAN or None in networks or gan.scaling is not None:
        return {"kind": "custom"}
    arguments = {"latent_shape": gan.latent_shape, "classes": gan.classes}
    return {"kind": "gan", "architecture": networks, "arguments": arguments}


def rebuild(description: dict[str, Any]) -> GAN:
    architecture, arguments = description["architecture"], description["arguments"]
    if isinstance(architecture, str):
        return _BUILT_IN[architecture](**arguments)
    generator, discriminator = map(build_layers, architecture)
    return GAN(generator, discriminator, **arguments)
