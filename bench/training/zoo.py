"""`fl.models` for either library: PyTorch runs the very same source, with its own layers under it."""

import functools
import importlib
import importlib.util
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from workloads import Library, Net, residual

TEXTBOOK = "INPUT -> [[CONV -> RELU]*2 -> POOL?]*3 -> [FC -> RELU]*2 -> FC"
DIGIT, THUMBNAIL, PHOTO = (1, 28, 28), (3, 32, 32), (3, 224, 224)


@functools.cache
def models_in_pytorch() -> ModuleType:
    """Imports the package again while the name `fuselet` stands for PyTorch."""
    import torch

    package = importlib.util.module_from_spec(importlib.util.find_spec("fuselet"))
    parts = {"_core": torch, "nn": torch.nn, "autograd": torch.autograd, "optim": torch.optim}
    vars(package).update(parts)
    parts |= {name: importlib.import_module(f"fuselet.{name}") for name in ("nn._modes", "serialization")}

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "fuselet"}

    real = take_out()
    sys.modules.update({"fuselet": package} | {f"fuselet.{name}": part for name, part in parts.items()})
    try:
        return importlib.import_module("fuselet.models")
    finally:
        take_out()
        sys.modules.update(real)


@dataclass(frozen=True)
class Model:
    source: str  # An expression in `models`, the layers of `nn`, and the three blocks below.
    sample_shape: tuple[int, ...]
    batch_size: int

    def build(self, library: Library) -> Net:
        nn = library.nn

        class Branches(nn.Sequential):
            def forward(self, x: Any) -> Any:
                return library.cat([branch(x) for branch in self], 1)

        class LastOutput(nn.Sequential):
            def forward(self, x: Any) -> Any:
                return self[0](x)[0][:, -1]

        blocks = {"Residual": functools.partial(residual, nn), "Branches": Branches, "LastOutput": LastOutput}
        models = models_in_pytorch() if library.__name__ == "torch" else library.models
        return eval(self.source, {**vars(nn), **blocks, "models": models})


def named(name: str, sample_shape: tuple[int, ...], batch_size: int) -> dict[str, Model]:
    return {name: Model(f"models.{name}()", sample_shape, batch_size)}


ZOO = {
    "perceptron": Model("models.Perceptron(784, 10)", DIGIT, 128),
    "mlp": Model(f"models.classifier('mlp', {DIGIT}, 10)", DIGIT, 128),
    "dense_autoencoder": Model(f"models.DenseAutoencoder({DIGIT})", DIGIT, 128),
    "conv_autoencoder": Model(f"models.ConvAutoencoder({DIGIT})", DIGIT, 128),
    "denoising_autoencoder": Model(f"models.ConvAutoencoder({DIGIT}, noise=0.5)", DIGIT, 128),
    **named("lenet5", DIGIT, 128),
    **named("lenet5_1998", DIGIT, 128),
    "textbook_pattern": Model(f"models.from_pattern({TEXTBOOK!r}, {THUMBNAIL}, 10)", THUMBNAIL, 64),
    **named("resnet20", THUMBNAIL, 64),
    **named("resnet9", THUMBNAIL, 32),
    **named("alexnet", PHOTO, 16),
    **named("alexnet_2012", PHOTO, 16),
    **named("zfnet", PHOTO, 16),
    **named("vgg11", PHOTO, 2),
    **named("vgg11_bn", PHOTO, 2),
    **named("vgg13", PHOTO, 2),
    **named("vgg13_bn", PHOTO, 2),
    **named("vgg16", PHOTO, 2),
    **named("vgg16_bn", PHOTO, 2),
    **named("vgg19", PHOTO, 2),
    **named("vgg19_bn", PHOTO, 2),
    **named("googlenet", PHOTO, 8),
    **named("resnet18", PHOTO, 8),
    **named("resnet34", PHOTO, 4),
    **named("resnet50", PHOTO, 4),
    **named("se_resnet18", PHOTO, 4),
    **named("se_resnet34", PHOTO, 4),
    **named("se_resnet50", PHOTO, 4),
    "bayesian_segnet": Model("models.BayesianSegNet()", (3, 96, 128), 2),
}
