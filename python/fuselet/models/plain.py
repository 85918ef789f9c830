"""A stack of convolutions and three dense layers: AlexNet, ZFNet and VGG. The keys are torchvision's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from fuselet import nn
from fuselet._core import Tensor
from fuselet.models._layers import init_convolutions
from fuselet.models.pretrained import Source, load_pretrained

_HIDDEN = 4096
_VGG_WIDTHS = (64, 128, 256, 512, 512)
_VGG_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class PlainNet(nn.Module):
    """`features`, averaged down or up to `side` x `side`, and then `classifier`."""

    def __init__(self, features: Sequence[nn.Module], side: int, classifier: Sequence[nn.Module]) -> None:
        super().__init__()
        self.features = nn.Sequential(*features)
        self.avgpool = nn.AdaptiveAvgPool2d(side)
        self.classifier = nn.Sequential(*classifier)

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.classifier(self.avgpool(self.features(images)).flatten(1))
        return scores


def alexnet(
    *, num_classes: int = 1000, in_channels: int = 3, dropout: float = 0.5, pretrained: Source = None
) -> PlainNet:
    """Krizhevsky's single tower of 2014, which is torchvision's AlexNet."""
    features = [
        *(*_conv(in_channels, 64, 11, stride=4, padding=2), nn.MaxPool2d(3, 2)),
        *(*_conv(64, 192, 5, padding=2), nn.MaxPool2d(3, 2)),
        *(*_conv(192, 384), *_conv(384, 256), *_conv(256, 256), nn.MaxPool2d(3, 2)),
    ]
    return _with_alexnet_head(features, num_classes, dropout, pretrained)


def alexnet_2012(
    *, num_classes: int = 1000, in_channels: int = 3, dropout: float = 0.5, pretrained: Source = None
) -> PlainNet:
    """Krizhevsky, Sutskever and Hinton's net, with local response norm and its two towers as groups."""
    features = [
        *(*_conv(in_channels, 96, 11, stride=4, padding=2), _response_norm(), nn.MaxPool2d(3, 2)),
        *(*_conv(96, 256, 5, padding=2, groups=2), _response_norm(), nn.MaxPool2d(3, 2)),
        *(*_conv(256, 384), *_conv(384, 384, groups=2), *_conv(384, 256, groups=2), nn.MaxPool2d(3, 2)),
    ]
    return _with_alexnet_head(features, num_classes, dropout, pretrained)


def zfnet(
    *, num_classes: int = 1000, in_channels: int = 3, dropout: float = 0.5, pretrained: Source = None
) -> PlainNet:
    """Zeiler and Fergus's AlexNet, with a finer first layer and no groups."""
    features = [
        *(*_conv(in_channels, 96, 7, stride=2), nn.MaxPool2d(3, 2, padding=1), _response_norm()),
        *(*_conv(96, 256, 5, stride=2, padding=0), nn.MaxPool2d(3, 2, padding=1), _response_norm()),
        *(*_conv(256, 384), *_conv(384, 384), *_conv(384, 256), nn.MaxPool2d(3, 2)),
    ]
    return _with_alexnet_head(features, num_classes, dropout, pretrained)


def vgg(
    depth: int,
    *,
    batch_norm: bool = False,
    num_classes: int = 1000,
    in_channels: int = 3,
    dropout: float = 0.5,
    pretrained: Source = None,
) -> PlainNet:
    """Simonyan and Zisserman's nets of 3x3 convolutions, with 11, 13, 16 or 19 layers."""
    if depth not in _VGG_CONVOLUTIONS:
        raise ValueError(f"depth must be one of {list(_VGG_CONVOLUTIONS)}, but got {depth!r}")
    features: list[nn.Module] = []
    channels = in_channels
    for width, count in zip(_VGG_WIDTHS, _VGG_CONVOLUTIONS[depth], strict=True):
        for _ in range(count):
            conv, relu = _conv(channels, width)
            features += [conv, nn.BatchNorm2d(width), relu] if batch_norm else [conv, relu]
            channels = width
        features.append(nn.MaxPool2d(2))
    first, second, head = dense = _dense_layers(channels * 7 * 7, num_classes)
    classifier = [first, nn.ReLU(), nn.Dropout(dropout), second, nn.ReLU(), nn.Dropout(dropout), head]
    net = PlainNet(features, 7, classifier)
    init_convolutions(net)
    for layer in dense:
        nn.init.normal_(layer.weight, std=0.01)
        nn.init.zeros_(layer.bias)
    load_pretrained(net, pretrained, "classifier.6")
    return net


vgg11, vgg11_bn = partial(vgg, 11), partial(vgg, 11, batch_norm=True)
vgg13, vgg13_bn = partial(vgg, 13), partial(vgg, 13, batch_norm=True)
vgg16, vgg16_bn = partial(vgg, 16), partial(vgg, 16, batch_norm=True)
vgg19, vgg19_bn = partial(vgg, 19), partial(vgg, 19, batch_norm=True)


def _conv(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, padding: int = 1, groups: int = 1
) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, padding, groups=groups), nn.ReLU()


def _response_norm() -> nn.Module:
    # The paper's alpha of 1e-4 weighs the sum over five channels, and this one weighs their mean.
    return nn.LocalResponseNorm(5, alpha=5e-4, beta=0.75, k=2.0)


def _dense_layers(inputs: int, classes: int) -> tuple[nn.Module, nn.Module, nn.Module]:
    return nn.Linear(inputs, _HIDDEN), nn.Linear(_HIDDEN, _HIDDEN), nn.Linear(_HIDDEN, classes)


def _with_alexnet_head(features: list[nn.Module], classes: int, dropout: float, source: Source) -> PlainNet:
    first, second, head = _dense_layers(256 * 6 * 6, classes)
    classifier = [nn.Dropout(dropout), first, nn.ReLU(), nn.Dropout(dropout), second, nn.ReLU(), head]
    net = PlainNet(features, 6, classifier)
    load_pretrained(net, source, "classifier.6")
    return net
