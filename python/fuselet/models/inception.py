"""GoogLeNet (Szegedy et al., 2014) in torchvision's form: with batch norm, and 3x3 filters for the 5x5."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet.models._layers import conv_norm_relu
from fuselet.models.pretrained import IMAGENET_MEAN, IMAGENET_STD, Source, load_pretrained
from fuselet.nn import functional as F

_conv = partial(conv_norm_relu, eps=1e-3)


class GoogLeNetOutputs(NamedTuple):
    logits: Tensor
    aux_logits2: Tensor
    aux_logits1: Tensor


class Inception(nn.Module):
    """Four branches side by side. `second` and `third` are a 1x1 reduction's width and the output's."""

    def __init__(
        self, inputs: int, first: int, second: tuple[int, int], third: tuple[int, int], pooled: int
    ) -> None:
        super().__init__()
        self.branch1 = _conv(inputs, first, 1)
        self.branch2 = nn.Sequential(_conv(inputs, second[0], 1), _conv(*second))
        self.branch3 = nn.Sequential(_conv(inputs, third[0], 1), _conv(*third))
        self.branch4 = nn.Sequential(nn.MaxPool2d(3, stride=1, padding=1), _conv(inputs, pooled, 1))

    def forward(self, x: Tensor) -> Tensor:
        return _core.cat([self.branch1(x), self.branch2(x), self.branch3(x), self.branch4(x)], 1)


class _AuxiliaryHead(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.conv = _conv(inputs, 128, 1)
        self.fc1 = nn.Linear(128 * 4 * 4, 1024)
        self.dropout = nn.Dropout(0.7)
        self.fc2 = nn.Linear(1024, classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.conv(F.adaptive_avg_pool2d(x, 4)).flatten(1)
        scores: Tensor = self.fc2(self.dropout(self.fc1(features).relu()))
        return scores


class GoogLeNet(nn.Module):
    """With `aux_logits`, two more heads score the classes in training, and the output is all three.

    `transform_input` turns images normalised for ImageNet into the [-1, 1] that torchvision's weights expect.
    """

    def __init__(
        self,
        *,
        num_classes: int = 1000,
        in_channels: int = 3,
        aux_logits: bool = False,
        transform_input: bool = False,
        dropout: float = 0.2,
        pretrained: Source = None,
    ) -> None:
        super().__init__()
        self.aux_logits, self.transform_input = aux_logits, transform_input
        self.conv1 = _conv(in_channels, 64, 7, stride=2)
        self.maxpool1 = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.conv2 = _conv(64, 64, 1)
        self.conv3 = _conv(64, 192)
        self.maxpool2 = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.inception3a = Inception(192, 64, (96, 128), (16, 32), 32)
        self.inception3b = Inception(256, 128, (128, 192), (32, 96), 64)
        self.maxpool3 = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.inception4a = Inception(480, 192, (96, 208), (16, 48), 64)
        self.inception4b = Inception(512, 160, (112, 224), (24, 64), 64)
        self.inception4c = Inception(512, 128, (128, 256), (24, 64), 64)
        self.inception4d = Inception(512, 112, (144, 288), (32, 64), 64)
        self.inception4e = Inception(528, 256, (160, 320), (32, 128), 128)
        self.maxpool4 = nn.MaxPool2d(2, 2, ceil_mode=True)
        self.inception5a = Inception(832, 256, (160, 320), (32, 128), 128)
        self.inception5b = Inception(832, 384, (192, 384), (48, 128), 128)
        if aux_logits:
            self.aux1, self.aux2 = _AuxiliaryHead(512, num_classes), _AuxiliaryHead(528, num_classes)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.dropout = nn.Dropout(dropout)
        self.fc = nn.Linear(1024, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                nn.init.normal_(module.weight, std=0.01)
        if aux_logits:
            load_pretrained(self, pretrained, "fc", "aux1.fc2", "aux2.fc2")
        else:
            load_pretrained(self, pretrained, "fc", unused=("aux1.", "aux2."))

    def forward(self, x: Tensor) -> Tensor | GoogLeNetOutputs:
        if self.transform_input:
            mean, std = (x.new_tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
            x = 2 * (x * std + mean) - 1
        x = self.maxpool2(self.conv3(self.conv2(self.maxpool1(self.conv1(x)))))
        early = self.inception4a(self.maxpool3(self.inception3b(self.inception3a(x))))
        late = self.inception4d(self.inception4c(self.inception4b(early)))
        x = self.inception5b(self.inception5a(self.maxpool4(self.inception4e(late))))
        logits: Tensor = self.fc(self.dropout(self.avgpool(x).flatten(1)))
        if self.training and self.aux_logits:
            return GoogLeNetOutputs(logits, self.aux2(late), self.aux1(early))
        return logits


googlenet = GoogLeNet
