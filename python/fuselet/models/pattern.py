"""Builds a net from the textbook notation, and chooses the sizes that the pattern leaves open."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fuselet import nn
from fuselet._counts import positive
from fuselet.models._layers import layer_class, sample_shape
from fuselet.models.notation import PatternError, parse

MAX_SIZE = 1_000_000
MAX_PARAMETERS = 1_000_000_000

_FIRST_WIDTH, _WIDEST, _DENSE_WIDTH = 32, 512, 256

# The classes in `nn` that these stand for.
_ACTIVATIONS = {
    name.upper(): name for name in ("ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Tanh", "Sigmoid")
}
_POOLS = {"POOL": "MaxPool", "MAXPOOL": "MaxPool", "AVGPOOL": "AvgPool"}

# What each layer takes, in order.
_ARGUMENTS: dict[str, tuple[str, ...]] = {
    "CONV": ("width", "kernel", "stride", "padding"),
    "FC": ("width",),
    **dict.fromkeys(_POOLS, ("kernel", "stride")),
    "DROPOUT": ("p",),
    **dict.fromkeys(("INPUT", "GAP", "BN", "LRN", *_ACTIVATIONS), ()),
}


def from_pattern(pattern: str, input_shape: int | Sequence[int], classes: int) -> nn.Sequential:
    """A net from samples of `input_shape`, such as (3, 32, 32), to the logits of `classes` classes.

    In "INPUT -> [[CONV -> RELU]*2 -> POOL?]*3 -> FC(512) -> RELU -> FC", brackets repeat, `POOL?` pools while
    the map is large enough, and the last layer gets the classes. docs/models.md lists layers and sizes.
    A mistake raises `PatternError`, which shows where it is.
    """
    shape = sample_shape(input_shape)
    classes = positive("classes", classes)
    return _Builder(pattern, shape, classes).build()


class _Builder:
    """Follows the shape of one sample from layer to layer."""

    def __init__(self, pattern: str, shape: tuple[int, ...], classes: int) -> None:
        self.pattern, self.classes = pattern, classes
        self.layers = parse(pattern)
        self.channels, *self.sides = shape
        self.net = nn.Sequential()
        self.parameters = 0
        self.conv_width: int | None = None  # For the next convolution that has none, after the first.

    def build(self) -> nn.Sequential:
        weighted = [index for index, layer in enumerate(self.layers) if layer.name in ("CONV", "FC")]
        for index, layer in enumerate(self.layers):
            self.index, self.layer, self.is_output = index, layer, [index] == weighted[-1:]
            self.add_layer(layer.name, self.arguments())
        if not weighted or math.prod(self.sides) > 1:
            problem = "a net must end in FC, or in CONV and GAP, to give one score for each class"
            raise PatternError(problem, self.pattern, len(self.pattern.rstrip()))
        self.flatten()
        return self.net

    def error(self, problem: str, position: int | None = None) -> PatternError:
        return PatternError(problem, self.pattern, self.layer.position if position is None else position)

    def arguments(self) -> dict[str, Any]:
        name = self.layer.name
        if name == "SOFTMAX":
            raise self.error("leave SOFTMAX out: the net gives logits, and cross_entropy applies the softmax")
        if name not in _ARGUMENTS:
            raise self.error(f"unknown layer {name[:40]}; {_suggestion(name)}")
        if self.layer.optional and name not in _POOLS:
            raise self.error(f"only a pool can take '?', and {name} is not one")
        known, given = _ARGUMENTS[name], dict[str, Any]()
        unnamed = iter(known)
        for keyword, value, position in self.layer.arguments:
            keyword = keyword or next(unnamed, None)
            if keyword is None or keyword not in known:
                raise self.error(f"{name} takes {', '.join(known) or 'no arguments'}", position)
            if keyword in given:
                raise self.error(f"{keyword} is given twice", position)
            least = 0 if keyword == "padding" else 1
            if keyword == "p" and not 0 <= value < 1:
                raise self.error("a dropout probability must be at least 0 and below 1", position)
            if keyword != "p" and not (value.is_integer() and least <= value <= MAX_SIZE):
                raise self.error(f"{keyword} must be a whole number from {least} to {MAX_SIZE:,}", position)
            given[keyword] = value if keyword == "p" else int(value)
        return given

    def add_layer(self, name: str, arguments: dict[str, Any]) -> None:
        if name in ("CONV", "GAP", "LRN", *_POOLS) and not self.sides:
            raise self.error(f"{name} needs a map, but gets a vector of {self.channels} features")
        if name == "INPUT":
            if self.index > 0:
                raise self.error("INPUT can only come first")
        elif name == "CONV":
            self.add_conv(**arguments)
        elif name == "FC":
            self.add_dense(**arguments)
        elif name in _POOLS:
            self.add_pool(_POOLS[name], **arguments)
        elif name == "GAP":
            self.net.append(self.for_map("AdaptiveAvgPool")(1))
            self.sides = [1] * len(self.sides)
            self.flatten()
        elif name == "BN":
            self.count(2 * self.channels)
            self.net.append(self.for_map("BatchNorm")(self.channels))
        elif name == "LRN":
            self.net.append(nn.LocalResponseNorm(5))
        elif name == "DROPOUT":
            self.net.append(nn.Dropout(**arguments))
        else:
            self.net.append(getattr(nn, _ACTIVATIONS[name])())

    def for_map(self, family: str) -> Callable[..., nn.Module]:
        return layer_class(family, max(len(self.sides), 1))

    def add_conv(
        self, width: int | None = None, kernel: int = 3, stride: int = 1, padding: int | None = None
    ) -> None:
        padding = (kernel - 1) // 2 if padding is None else padding
        self.slide(kernel, stride, padding)
        if stride > 1:
            self.widen()
        self.conv_width = width = self.width(width, self.conv_width or _FIRST_WIDTH)
        self.count(self.channels * width * kernel ** len(self.sides))
        conv = self.for_map("Conv")
        self.add_weighted(conv(self.channels, width, kernel, stride, padding, bias=not self.norm_follows))

    def add_dense(self, width: int | None = None) -> None:
        self.flatten()
        width = self.width(width, max(_DENSE_WIDTH, self.classes))
        self.count(self.channels * width)
        self.add_weighted(nn.Linear(self.channels, width, bias=not self.norm_follows))

    def add_pool(self, family: str, kernel: int = 2, stride: int | None = None) -> None:
        stride = stride or kernel
        if self.layer.optional and min(self.sides) < kernel + stride:  # Less than two windows fit.
            return
        self.slide(kernel, stride, 0)
        self.net.append(self.for_map(family)(kernel, stride))
        if stride > 1:
            self.widen()

    def add_weighted(self, layer: nn.Module) -> None:
        # PyTorch's default weights shrink the signal in each layer, which stalls a deep plain net.
        if not (self.norm_follows or self.is_output):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.net.append(layer)
        self.channels = layer.weight.shape[0]

    @property
    def norm_follows(self) -> bool:
        return self.index + 1 < len(self.layers) and self.layers[self.index + 1].name == "BN"

    def width(self, given: int | None, default: int) -> int:
        if self.is_output and given not in (None, self.classes):
            raise self.error(f"the last layer has {given} outputs, but there are {self.classes} classes")
        return self.classes if self.is_output else given or default

    def widen(self) -> None:
        if self.conv_width is not None:
            self.conv_width = max(self.conv_width, min(2 * self.conv_width, _WIDEST))

    def slide(self, kernel: int, stride: int, padding: int) -> None:
        if min(self.sides) + 2 * padding < kernel:
            hint = f"; {self.layer.name}? pools only while there is room" * (self.layer.name in _POOLS)
            size = "x".join(map(str, self.sides))
            raise self.error(f"a window of {kernel} does not fit the map of {size}{hint}")
        if padding >= kernel:
            raise self.error(f"the padding of {padding} must be smaller than the kernel of {kernel}")
        self.sides = [(side + 2 * padding - kernel) // stride + 1 for side in self.sides]

    def flatten(self) -> None:
        if self.sides:
            self.net.append(nn.Flatten())
            self.channels, self.sides = self.channels * math.prod(self.sides), []

    def count(self, parameters: int) -> None:
        self.parameters += parameters
        if self.parameters > MAX_PARAMETERS:
            raise self.error(
                f"a net may have {MAX_PARAMETERS:,} weights, and this one has {self.parameters:,}"
            )


def _suggestion(name: str) -> str:
    import difflib

    close = difflib.get_close_matches(name[:40], _ARGUMENTS, n=1)
    return f"did you mean {close[0]}?" if close else f"the layers are {', '.join(_ARGUMENTS)}"
