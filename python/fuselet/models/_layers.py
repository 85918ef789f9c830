"""Pieces that several architectures share."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

from fuselet import nn


def layer_class(family: str, axes: int) -> Callable[..., nn.Module]:
    """`nn.Conv2d` for "Conv" and 2 spatial axes, and so on."""
    found: Callable[..., nn.Module] = getattr(nn, f"{family}{axes}d")
    return found


def sample_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    """Checks the shape of one sample: features, or channels and up to three spatial axes."""
    sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if not 1 <= len(sizes) <= 4 or min(sizes) < 1:
        raise ValueError(
            f"input_shape must be 1 to 4 positive sizes without the batch, as in (3, 32, 32), but is {shape}"
        )
    return sizes


def conv_norm_relu(inputs: int, outputs: int, size: int = 3, eps: float = 1e-5, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(outputs, eps), relu=nn.ReLU()))


def init_convolutions(net: nn.Module) -> None:
    """He's variance, set so that gradients keep their size from layer to layer."""
    for module in net.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            if module.bias is not None:
                nn.init.zeros_(module.bias)
