"""Classifiers by name, so that a string, a shape and a number of classes can stand for a net."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from fuselet import nn
from fuselet._counts import positive
from fuselet.models import inception, lenet, plain, resnet
from fuselet.models._layers import sample_shape
from fuselet.models.mlp import MLP
from fuselet.models.pattern import from_pattern

# Each with the shortest side of an image that it can take.
_IMAGE_NETS: dict[str, tuple[Callable[..., nn.Module], int]] = {
    "lenet5": (lenet.lenet5, 28),
    "lenet5_1998": (lenet.lenet5_1998, 28),
    "alexnet": (plain.alexnet, 63),
    "alexnet_2012": (plain.alexnet_2012, 63),
    "zfnet": (plain.zfnet, 53),
    **{f"vgg{n}{bn}": (getattr(plain, f"vgg{n}{bn}"), 32) for n in (11, 13, 16, 19) for bn in ("", "_bn")},
    "googlenet": (inception.googlenet, 15),
    "resnet9": (resnet.resnet9, 8),
    "resnet20": (resnet.resnet20, 1),
    **{f"{se}resnet{n}": (getattr(resnet, f"{se}resnet{n}"), 1) for se in ("", "se_") for n in (18, 34, 50)},
}
CLASSIFIERS = ("mlp", *_IMAGE_NETS)

_LAST_SIDE = 7  # The default net halves its map until no side is longer.
_POOLED_STAGES = 3


def classifier(architecture: str, input_shape: int | Sequence[int], classes: int) -> nn.Module:
    """A fresh net for samples of `input_shape`. `architecture` is one of `CLASSIFIERS`, or a pattern."""
    shape = sample_shape(input_shape)
    classes = positive("classes", classes)
    name = architecture.strip().lower()
    if name == "mlp":
        return MLP([math.prod(shape), 512, 512, classes], dropout=0.25)
    if name in _IMAGE_NETS:
        build, least = _IMAGE_NETS[name]
        if len(shape) != 3 or min(shape[1:]) < least:
            raise ValueError(f"{name} takes images (C, H, W) of at least {least}x{least}, but got {shape}")
        return build(num_classes=classes, in_channels=shape[0])
    if name.replace("-", "_").isidentifier() and name != "fc":
        raise ValueError(f"unknown architecture {architecture!r}; give a pattern or {', '.join(CLASSIFIERS)}")
    return from_pattern(architecture, shape, classes)


def default_pattern(input_shape: int | Sequence[int]) -> str:
    """A pattern that learns well, and quickly on a CPU, from vectors, signals, images or volumes."""
    _, *sides = sample_shape(input_shape)
    if not sides:  # The first batch norm stands in for scaling the features.
        return "INPUT -> BN -> [FC -> RELU -> DROPOUT(0.1)]*2 -> FC"
    halvings = max(1, (max(sides) // (_LAST_SIDE + 1)).bit_length())
    kernel = 5 if len(sides) == 1 else 3
    layer = f"CONV{kernel} -> BN -> RELU"
    stage = f"[[{layer}]*2 -> POOL?]"
    if halvings <= _POOLED_STAGES:
        # A second convolution at full size would take a third of the time, and add little.
        stages = stage if halvings == 1 else f"{layer} -> POOL? -> {stage}*{halvings - 1}"
        return f"INPUT -> {stages} -> DROPOUT(0.1) -> FC(128) -> BN -> RELU -> FC"
    widths = [32] + [64] * (halvings - _POOLED_STAGES - 1)
    stem = " -> ".join(f"CONV{kernel}({width}, stride=2) -> BN -> RELU" for width in widths)
    return f"INPUT -> {stem} -> {stage}*{_POOLED_STAGES} -> GAP -> DROPOUT(0.25) -> FC"
