"""Measures a GAN against real data, in the space of a feature extractor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from fuselet import _core, nn
from fuselet._core import Tensor
from fuselet._counts import positive
from fuselet._random import keeping_stream
from fuselet.autograd import no_grad
from fuselet.data import Batches
from fuselet.data.streams import Stream
from fuselet.gan.distances import frechet_distance, kernel_distance, precision_recall
from fuselet.gan.model import GAN
from fuselet.gan.real import dataset_of
from fuselet.models import resnet18
from fuselet.models.pretrained import IMAGENET_MEAN, IMAGENET_STD
from fuselet.nn._modes import evaluating
from fuselet.nn.functional import interpolate

Extractor = Callable[[Tensor], Tensor]
_Passes = Callable[[], Iterable[Tensor]]  # Each call goes through the same batches.

_BATCH_SIZE = 64


class Measures(NamedTuple):
    """These compare with one another only under the same extractor and number of samples."""

    kernel_distance: float
    frechet_distance: float
    precision: float
    recall: float


class ResNetFeatures(nn.Module):
    """The 512 pooled features of a ResNet-18, for grey or colour images in [0, 1], enlarged to `size`.

    `pretrained` is a Hugging Face name or a safetensors file. Distances over these features are not FID or
    KID, which are defined on an Inception network's.
    """

    def __init__(self, pretrained: str = "timm/resnet18.a1_in1k", size: int = 96) -> None:
        super().__init__()
        self.size = size
        with keeping_stream():  # The weights that are replaced draw from it.
            self.net = resnet18(pretrained=pretrained).requires_grad_(False).eval()
        self.net.add_module("fc", nn.Identity())
        self.register_buffer("mean", _core.tensor(IMAGENET_MEAN).reshape(3, 1, 1))
        self.register_buffer("deviation", _core.tensor(IMAGENET_STD).reshape(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] not in (1, 3):
            raise ValueError(
                f"ResNetFeatures needs (N, 1 or 3, H, W), but got {images.shape}: give an extractor"
            )
        size = [max(self.size, side) for side in images.shape[2:]]
        images = interpolate(images.to(self.mean.dtype), size, mode="bilinear")
        features: Tensor = self.net((images - self.mean) / self.deviation)
        return features


def measure(gan: GAN, data: Any, count: int = 5000, *, extractor: Extractor | None = None) -> Measures:
    """Compares up to `count` samples of `data` with as many of the GAN's, from a seed.

    Only their features are held in memory together.
    """
    dataset, stream = dataset_of(data), _core.Generator().manual_seed(0)
    count, like = min(positive("count", count), len(dataset)), gan.sample(0, generator=stream)
    if not count:
        raise ValueError("there are no real samples to measure against")
    sizes = [min(_BATCH_SIZE, count - start) for start in range(0, count, _BATCH_SIZE)]

    def real() -> Iterator[Tensor]:
        batches = Batches(dataset, _BATCH_SIZE, shuffle=not isinstance(dataset, Stream), device=like.device)
        for size, (batch, *_) in zip(sizes, batches, strict=False):
            _require_alike(batch, like)
            yield batch[:size].float()

    return _compare(real, (gan.sample(size, generator=stream).float() for size in sizes), extractor)


@no_grad()
def compare(real: Any, fake: Any, *, extractor: Extractor | None = None) -> Measures:
    """Compares two sets of samples, on the device of `fake`.

    The default extractor for images is `ResNetFeatures`, after the real ones' range is mapped to [0, 1].
    Other samples are their own features, in units of each real column's deviation.
    """
    fake = _core.as_tensor(fake, _core.float32)
    real = _core.as_tensor(real, _core.float32, fake.device)
    _require_alike(real, fake)
    return _compare(lambda: [real], [fake], extractor)


@no_grad()
def _compare(real: _Passes, fake: Iterable[Tensor], extractor: Extractor | None) -> Measures:
    extractor = _default_extractor(real) if extractor is None else extractor
    x, y = (_core.cat([features(batch, extractor) for batch in batches]) for batches in (real(), fake))
    return Measures(kernel_distance(x, y), frechet_distance(x, y), *precision_recall(x, y))


def _require_alike(real: Tensor, fake: Tensor) -> None:
    if real.shape[1:] != fake.shape[1:] or real.ndim < 2 or not real.numel():
        raise ValueError(f"expected two sets of samples of one shape, but got {real.shape} and {fake.shape}")


@no_grad()
def features(samples: Tensor, extractor: Extractor) -> Tensor:
    """A row for each sample. An extractor that is a module runs in evaluation mode."""
    rows = []
    with evaluating(*[extractor] if isinstance(extractor, nn.Module) else []):
        for batch in samples.split(_BATCH_SIZE):
            rows.append(extractor(batch).flatten(1))
            _core.evaluate()
    return _core.cat(rows)


def _default_extractor(real: _Passes) -> Extractor:
    if (first := next(iter(real()))).ndim == 4:
        lows, highs = zip(*[(float(batch.min()), float(batch.max())) for batch in real()], strict=True)
        network, low, high = _pretrained(str(first.device)), min(lows), max(highs)
        return lambda images: network((images - low) / (high - low or 1))
    rows = _core.cat(list(real()))
    center, deviation = rows.mean(0), rows.std(0)
    return lambda samples: (samples - center) / deviation.masked_fill(deviation == 0, 1)


@functools.cache
def _pretrained(device: str) -> ResNetFeatures:
    return ResNetFeatures().to(device)
