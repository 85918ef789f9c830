"""Pictures of what a GAN has learnt. Each is a (C, H, W) tensor in [0, 1], for `fuselet.data.save_image`."""

from __future__ import annotations

from typing import Any, NamedTuple

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd import no_grad
from fuselet.data import Batches, make_grid
from fuselet.data.images import is_image_shape
from fuselet.gan.distances import squared_distances
from fuselet.gan.measures import Extractor, features
from fuselet.gan.model import GAN
from fuselet.gan.real import dataset_of

_MOST_CLASS_ROWS = 16
_SEARCH_BATCH_SIZE = 256


class Neighbours(NamedTuple):
    """For each sample, its `k` nearest examples, the nearest first."""

    examples: Tensor
    indices: Tensor
    distances: Tensor


@no_grad()
def nearest_examples(
    samples: Tensor, data: Any, k: int = 1, *, extractor: Extractor | None = None
) -> Neighbours:
    """Searches `data` a batch at a time, by Euclidean distance between samples or between their features."""
    dataset = dataset_of(data)
    if not 1 <= k <= len(dataset):
        raise ValueError(f"k must be from 1 to the data's {len(dataset)} samples, but got {k}")

    def rows(batch: Tensor) -> Tensor:
        return batch.flatten(1) if extractor is None else features(batch, extractor)

    queries, seen = rows(samples), 0
    best: tuple[Tensor, ...] = ()
    for examples, *_ in Batches(dataset, _SEARCH_BATCH_SIZE, device=samples.device).epoch(0):
        if examples.shape[1:] != samples.shape[1:]:
            raise ValueError(
                f"the samples have shape {samples.shape[1:]}, but the data's is {examples.shape[1:]}"
            )
        examples = examples.to(samples.dtype)
        squares = _core.cat(list(squared_distances(queries, rows(examples))))
        squares, places = squares.topk(min(k, len(examples)), largest=False)
        found = (examples[places], places + seen, squares)
        best = _nearest(k, *map(_joined, best, found)) if best else found
        seen += len(examples)
    return Neighbours(best[0], best[1], best[2].sqrt())


def sample_grid(gan: GAN, columns: int = 8, seed: int = 0) -> Tensor:
    """Samples from fixed noise. A conditional GAN gets a row for each class, with one noise down a column."""
    stream = _core.Generator().manual_seed(seed)
    if gan.classes is None:
        return _grid(gan, gan.sample(columns * columns, generator=stream), columns)
    rows = min(gan.classes, _MOST_CLASS_ROWS)
    noise = _core.cat([gan.noise(columns, stream)] * rows)
    return _grid(gan, gan(noise, _core.arange(rows * columns) // columns), columns)


def interpolation_grid(gan: GAN, rows: int = 8, steps: int = 8, seed: int = 0) -> Tensor:
    """Each row walks from one noise vector to another. Sudden jumps suggest memorising."""
    stream = _core.Generator().manual_seed(seed)
    labels = _core.arange(rows) % gan.classes if gan.classes else None
    walks = gan.interpolate(gan.noise(rows, stream), gan.noise(rows, stream), steps, labels)
    return _grid(gan, walks.flatten(0, 1), steps)


def nearest_grid(
    gan: GAN, data: Any, rows: int = 8, k: int = 3, seed: int = 0, *, extractor: Extractor | None = None
) -> Tensor:
    """Each row is a sample and then its `k` nearest training examples. A copy means memorising."""
    samples = gan.sample(rows, generator=_core.Generator().manual_seed(seed))
    examples = nearest_examples(samples, data, k, extractor=extractor).examples
    return _grid(gan, _joined(samples.unsqueeze(1), examples).flatten(0, 1), k + 1)


def _grid(gan: GAN, images: Tensor, columns: int) -> Tensor:
    if not is_image_shape(images.shape[1:]):
        raise ValueError(f"a picture needs samples (H, W) or (1 or 3, H, W), not {images.shape[1:]}")
    scaling = gan.scaling
    value_range = (float(scaling.low), float(scaling.high)) if scaling and scaling.is_fitted else None
    planes = images.reshape(len(images), -1, *images.shape[-2:])
    return make_grid(planes, columns, normalize=True, value_range=value_range)


def _joined(first: Tensor, second: Tensor) -> Tensor:
    return _core.cat([first, second], 1)


def _nearest(k: int, examples: Tensor, indices: Tensor, squares: Tensor) -> tuple[Tensor, ...]:
    order = squares.topk(min(k, squares.shape[1]), largest=False).indices
    rows = _core.arange(len(order), device=order.device).unsqueeze(1)
    return examples[rows, order], indices[rows, order], squares[rows, order]
