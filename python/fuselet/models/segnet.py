"""Bayesian SegNet (Kendall, Badrinarayanan and Cipolla, 2015), which labels every pixel."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from fuselet import nn
from fuselet._core import Tensor
from fuselet.models._layers import conv_norm_relu, init_convolutions
from fuselet.models.pretrained import Source, load_pretrained
from fuselet.nn import functional as F


class BayesianSegNet(nn.Module):
    """From images (N, in_channels, H, W) of any size to logits (N, num_classes, H, W).

    Each encoder stage is `depths[i]` convolutions of `widths[i]` channels and a max pool. The decoder mirrors
    it, and unpools to where the maxima were. The defaults are the paper's, whose encoder is VGG-16's.

    Dropout follows the deeper half of the stages of both. `fl.uncertainty.mc_dropout` samples it at test
    time, which gives each pixel an uncertainty. With `dropout=0` this is the plain SegNet.
    """

    def __init__(
        self,
        *,
        num_classes: int = 11,
        in_channels: int = 3,
        widths: Sequence[int] = (64, 128, 256, 512, 512),
        depths: Sequence[int] = (2, 2, 3, 3, 3),
        dropout: float = 0.5,
        pretrained: Source = None,
    ) -> None:
        if not widths or len(widths) != len(depths) or min(depths) < 1:
            raise ValueError(f"expected a positive depth for each of the widths {widths}, but got {depths}")
        super().__init__()
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        for level, ((outer, width), depth) in enumerate(
            zip(pairwise([in_channels, *widths]), depths, strict=True)
        ):
            channels = [outer, *[width] * depth]
            self.encoder.append(_convolutions(channels))
            # The head takes the place of the first convolution's mirror image.
            self.decoder.insert(0, _convolutions(channels[::-1] if level else channels[1:]))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Conv2d(widths[0], num_classes, 3, padding=1)
        init_convolutions(self.encoder)
        init_convolutions(self.decoder)
        load_pretrained(self, pretrained, "head")

    def forward(self, x: Tensor) -> Tensor:
        first_with_dropout = len(self.encoder) // 2
        pools = []
        for level, stage in enumerate(self.encoder):
            maps = stage(x)
            x, switches = F.max_pool2d(maps, 2, ceil_mode=True, return_indices=True)
            pools.append((level, switches, maps.shape[-2:]))
            if level >= first_with_dropout:
                x = self.dropout(x)
        for stage, (level, switches, size) in zip(self.decoder, reversed(pools), strict=True):
            x = stage(F.max_unpool2d(x, switches, 2, output_size=size))
            if level >= first_with_dropout:
                x = self.dropout(x)
        scores: Tensor = self.head(x)
        return scores


def _convolutions(channels: Sequence[int]) -> nn.Module:
    return nn.Sequential(*(conv_norm_relu(inputs, outputs) for inputs, outputs in pairwise(channels)))
