"""Pictures of filters, of samples and of the likelihood's course."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from fuselet import _core, data
from fuselet._core import Tensor
from fuselet._counts import positive
from fuselet.autograd import no_grad
from fuselet.boltzmann.coding import as_tensor
from fuselet.boltzmann.dbn import DBN
from fuselet.boltzmann.model import Model
from fuselet.data.images import is_image_shape
from fuselet.train.history import new_figure

Path = str | os.PathLike[str] | None


@no_grad()
def draw_filters(
    model: Model | DBN,
    shape: Sequence[int] | None = None,
    path: Path = None,
    *,
    layer: int = 1,
    count: int = 100,
) -> Tensor:
    """A grid (C, H, W) of the `count` strongest filters, in which mid-grey is 0. It is saved if given a path.

    Those of a higher hidden `layer` are projected down through the weights. `shape` is that of an image.
    """
    machines = [module for module in model.modules() if isinstance(module, Model)]
    weights = [weight for machine in machines for weight in machine.weights]
    if not 1 <= layer <= len(weights):
        raise ValueError(f"layer must be from 1 to {len(weights)}, but got {layer}")
    count = positive("count", count)
    filters = weights[0][: machines[0].coding.layer.width]
    for weight in weights[1:layer]:
        filters = filters @ weight
    strengths = filters.square().sum(0).tolist()
    filters = filters.T[sorted(range(len(strengths)), key=lambda unit: -strengths[unit])[:count]]
    return _grid(filters / filters.abs().amax(1, keepdim=True).clamp_min(1e-30) / 2 + 0.5, shape, path)


@no_grad()
def draw_samples(samples: Any, shape: Sequence[int] | None = None, path: Path = None) -> Tensor:
    """A grid (C, H, W) of samples, which are stretched to [0, 1] unless they lie in it."""
    images = as_tensor(samples).float()
    if images.ndim < 2 or images.numel() == 0:
        raise ValueError(f"samples must be a batch of one or more, but have shape {images.shape}")
    low, high = images.min().clamp_max(0), images.max().clamp_min(1)
    if shape is None and is_image_shape(images.shape[1:]):
        shape = images.shape[1:]
    return _grid(((images - low) / (high - low)).flatten(1), shape, path)


def _grid(rows: Tensor, shape: Sequence[int] | None, path: Path) -> Tensor:
    values = rows.shape[1]
    shape = (math.isqrt(values),) * 2 if shape is None else tuple(shape)
    if not is_image_shape(shape) or math.prod(shape) != values:
        raise ValueError(f"{values} values make no image of shape {shape}: give shape=(H, W) or (3, H, W)")
    images = rows.reshape(len(rows), -1, *shape[-2:])
    grid = data.make_grid(images, nrow=math.ceil(math.sqrt(len(rows))), padding=1, pad_value=0.25)
    if path is not None:
        data.save_image(grid, path)
    return grid


def plot_likelihood(history: Mapping[str, Sequence[float]], path: Path = None) -> Any:
    """Draws the validation log-likelihood of a `fit`, with 3 standard errors. Returns the figure."""
    if "val_log_likelihood" not in history:
        raise ValueError("the history has no likelihood: give fit() validation data")
    names = "epoch", "val_log_likelihood", "val_stderr"
    table = _core.tensor([list(history.get(name, [0.0] * len(history["epoch"]))) for name in names])
    epochs, values, errors = table[:, table[1].isfinite()].numpy()
    drawing = new_figure((5, 3.4), to_show=path is None)
    axes = drawing.add_subplot(xlabel="epoch", ylabel="validation log-likelihood, nats")
    axes.plot(epochs, values, marker="o", markersize=3)
    axes.fill_between(epochs, values - 3 * errors, values + 3 * errors, alpha=0.25, linewidth=0)
    if path is not None:
        drawing.savefig(path)
    return drawing
