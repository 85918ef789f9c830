"""Residual nets (He et al., 2015), with or without squeeze and excitation (Hu, Shen and Sun, 2017).

The keys are torchvision's, and timm's for squeeze and excitation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from fuselet import nn
from fuselet._core import Tensor
from fuselet.models._layers import conv_norm_relu, init_convolutions
from fuselet.models.pretrained import Source, load_pretrained
from fuselet.models.weights import ResNet18_Weights, ResNet34_Weights, ResNet50_Weights, Weights
from fuselet.nn import functional as F


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate, which two small layers compute from the means of all channels."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        squeezed = max(channels // reduction, 8)
        self.fc1 = nn.Conv2d(channels, squeezed, 1)
        self.fc2 = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        gates: Tensor = self.fc2(self.fc1(x.mean((2, 3), keepdim=True)).relu()).sigmoid()
        return x * gates


class _Block(nn.Module):
    """relu(residual(x) + x), where `downsample` first brings x to the residual's shape."""

    expansion: ClassVar[int]  # Output channels for each channel of the block's width.

    def __init__(self, inputs: int, width: int, stride: int = 1, squeeze: bool = False) -> None:
        super().__init__()
        outputs = width * self.expansion
        self._add_layers(inputs, width, stride)
        self.relu = nn.ReLU()
        self.se = SqueezeExcitation(outputs) if squeeze else None
        self.downsample = (
            None if (inputs, stride) == (outputs, 1) else self._shortcut(inputs, outputs, stride)
        )

    def _add_layers(self, inputs: int, width: int, stride: int) -> None:
        raise NotImplementedError

    def _residual(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _shortcut(self, inputs: int, outputs: int, stride: int) -> nn.Module:
        return nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        residual = self._residual(x) if self.se is None else self.se(self._residual(x))
        residual += x if self.downsample is None else self.downsample(x)
        return residual.relu_()


class BasicBlock(_Block):
    """Two 3x3 convolutions."""

    expansion = 1

    def _add_layers(self, inputs: int, width: int, stride: int) -> None:
        self.conv1, self.bn1 = _conv(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3), nn.BatchNorm2d(width)

    def _residual(self, x: Tensor) -> Tensor:
        residual: Tensor = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return residual


class Bottleneck(_Block):
    """A 3x3 convolution, which has the stride, between two 1x1 ones that narrow and widen."""

    expansion = 4

    def _add_layers(self, inputs: int, width: int, stride: int) -> None:
        outputs = width * self.expansion
        self.conv1, self.bn1 = _conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _conv(width, outputs, 1), nn.BatchNorm2d(outputs)

    def _residual(self, x: Tensor) -> Tensor:
        x = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        residual: Tensor = self.bn3(self.conv3(x))
        return residual


class ResNet(nn.Module):
    """A stem and one stage for each of `depths`. Each further stage halves the map and doubles the width.

    The stem for `small_images` is one 3x3 convolution. The other shrinks the image four times.
    """

    def __init__(
        self,
        block: type[_Block],
        depths: Sequence[int],
        *,
        num_classes: int = 1000,
        in_channels: int = 3,
        width: int = 64,
        squeeze: bool = False,
        small_images: bool = False,
        pretrained: Source = None,
    ) -> None:
        super().__init__()
        self.conv1 = _conv(in_channels, width, 3) if small_images else _conv(in_channels, width, 7, 2)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU()
        self.maxpool = nn.Identity() if small_images else nn.MaxPool2d(3, 2, padding=1)
        self._stages = [f"layer{number}" for number in range(1, len(depths) + 1)]
        channels = width
        for level, (name, depth) in enumerate(zip(self._stages, depths, strict=True)):
            stage = nn.Sequential()
            for position in range(depth):
                stage.append(block(channels, width << level, 2 if level and not position else 1, squeeze))
                channels = (width << level) * block.expansion
            self.add_module(name, stage)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(channels, num_classes)
        init_convolutions(self)
        load_pretrained(self, pretrained, "fc")

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        for name in self._stages:
            x = getattr(self, name)(x)
        scores: Tensor = self.fc(self.avgpool(x).flatten(1))
        return scores


class _Subsample(nn.Module):
    """The shortcut without parameters: every other pixel, and zeros in the new channels."""

    def __init__(self, new_channels: int, stride: int) -> None:
        super().__init__()
        self.new_channels, self.stride = new_channels, stride

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(F.avg_pool2d(x, 1, self.stride), (0, 0, 0, 0, 0, self.new_channels))


class _CifarBlock(BasicBlock):
    def _shortcut(self, inputs: int, outputs: int, stride: int) -> nn.Module:
        return _Subsample(outputs - inputs, stride)


def _published(
    plain: Callable[..., ResNet],
    known: type[Weights],
    *,
    weights: Weights | str | None = None,
    pretrained: Source | bool = None,
    **options: Any,
) -> ResNet:
    """Takes the keywords of `ResNet`, and torchvision's `weights`."""
    return plain(pretrained=known.source(weights, pretrained), **options)


_resnet18 = partial(ResNet, BasicBlock, (2, 2, 2, 2))
_resnet34 = partial(ResNet, BasicBlock, (3, 4, 6, 3))
_resnet50 = partial(ResNet, Bottleneck, (3, 4, 6, 3))
resnet18 = partial(_published, _resnet18, ResNet18_Weights)
resnet34 = partial(_published, _resnet34, ResNet34_Weights)
resnet50 = partial(_published, _resnet50, ResNet50_Weights)
se_resnet18 = partial(_resnet18, squeeze=True)
se_resnet34 = partial(_resnet34, squeeze=True)
se_resnet50 = partial(_resnet50, squeeze=True)
resnet20 = partial(ResNet, _CifarBlock, (3, 3, 3), num_classes=10, width=16, small_images=True)


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = input + super().forward(input)
        return output


class ResNet9(nn.Module):
    """David Page's net for training on CIFAR-10 in few epochs."""

    def __init__(self, *, num_classes: int = 10, in_channels: int = 3, pretrained: Source = None) -> None:
        super().__init__()
        conv, pool = conv_norm_relu, partial(nn.MaxPool2d, 2)
        self.prep = conv(in_channels, 64)
        self.layer1 = nn.Sequential(conv(64, 128), pool(), _Residual(conv(128, 128), conv(128, 128)))
        self.layer2 = nn.Sequential(conv(128, 256), pool())
        self.layer3 = nn.Sequential(conv(256, 512), pool(), _Residual(conv(512, 512), conv(512, 512)))
        self.pool = nn.AdaptiveMaxPool2d(1)
        self.fc = nn.Linear(512, num_classes, bias=False)
        load_pretrained(self, pretrained, "fc")

    def forward(self, x: Tensor) -> Tensor:
        features = self.pool(self.layer3(self.layer2(self.layer1(self.prep(x))))).flatten(1)
        scores: Tensor = self.fc(features) / 8  # Maxima are large, and would start the softmax saturated.
        return scores


resnet9 = ResNet9
