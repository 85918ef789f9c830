"""Defaults that train a good classifier untuned. They follow from the data's shape and statistics alone."""

from __future__ import annotations

import math
from typing import Any

from fuselet import _core, data, nn
from fuselet.optim import AdamW
from fuselet.train.supervised import Trainer

EPOCHS, MOST_EPOCHS = 6, 100
LEARNING_RATE, FINE_TUNING_RATE, WEIGHT_DECAY, LABEL_SMOOTHING = 8e-3, 1e-3, 0.1, 0.1

_FEWEST_UPDATES, _FEWEST_FINE_TUNING_UPDATES, _HEAD_SPEED = 1000, 100, 10
_SHIFT = 1 / 16  # Of an image's shorter side.
_SYMMETRY_SAMPLES, _SYMMETRY_BATCH, _MOST_ASYMMETRY = 2048, 64, 1.5


def default_epochs(batches: int, flip: bool, pretrained: bool) -> int:
    """Mirroring doubles the samples. A small set needs more passes, as learning takes a number of updates."""
    needed = math.ceil((_FEWEST_FINE_TUNING_UPDATES if pretrained else _FEWEST_UPDATES) / batches)
    return max(EPOCHS * (2 if flip else 1), min(MOST_EPOCHS, needed))


def classifier_trainer(
    net: nn.Module, lr: float, weight_decay: float, label_smoothing: float, pretrained: bool
) -> Trainer:
    """AdamW on a one-cycle schedule. Biases and norms do not decay. A fine-tuned head learns faster."""
    parameters = list(net.parameters())
    head = [p for p in parameters if p.ndim > 1][-1]
    groups = [
        {"params": [p for p in parameters if p.ndim > 1 and p is not head], "weight_decay": weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
        {"params": [head], "weight_decay": weight_decay, "lr": lr * (_HEAD_SPEED if pretrained else 1)},
    ]
    optimizer = AdamW([group for group in groups if group["params"]], lr, betas=(0.9, 0.99))
    loss = nn.CrossEntropyLoss(label_smoothing=label_smoothing)
    return Trainer(net, optimizer, loss, "accuracy", schedule="one_cycle")


def quicken_batch_norm(net: nn.Module, batches: int) -> None:
    """Lets running statistics catch up within an epoch of few `batches`, so that they are not stale."""
    for module in net.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d) and module.momentum:
            module.momentum = max(module.momentum, min(0.6, 5 / batches))


def augmentation(shape: tuple[int, ...], flip: bool) -> data.transforms.Compose:
    """Shifts images by a few pixels, and mirrors half of them if `flip`."""
    steps: list[Any] = [data.transforms.RandomHorizontalFlip()] if flip else []
    if shift := round(min(shape[1:]) * _SHIFT - 0.01):
        steps.append(data.transforms.RandomCrop(shape[1:], padding=shift))
    return data.transforms.Compose(steps)


def survives_mirroring(dataset: Any, classes: int) -> bool:
    """Whether no class shows a preference for left or right, as digits, letters and road signs do.

    Let d be an image minus its mirror image. If both are equally likely, the sum of d over a class is a
    random walk, whose squared length is expected to equal the sum of the squared steps.
    """
    walks, steps = _core.zeros(()), _core.zeros(())
    batches = data.Batches(dataset, _SYMMETRY_BATCH, shuffle=True)
    for _, (images, labels) in zip(range(_SYMMETRY_SAMPLES // _SYMMETRY_BATCH), batches, strict=False):
        coarse = nn.functional.adaptive_avg_pool2d(images, [min(side, 16) for side in images.shape[2:]])
        differences = (coarse - coarse.flip(3)).flatten(1)
        walks = walks + (_core.arange(classes)[:, None] == labels).float() @ differences
        steps = steps + differences.square().sum()
        _core.evaluate()
    return bool(walks.square().sum() <= _MOST_ASYMMETRY * steps)
