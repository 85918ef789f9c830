"""Small problems and nets for the tests of trainers."""

import numpy as np

import fuselet as fl
from fuselet import nn


def blobs(samples, seed=0):
    """Float64 points around three centres, and which centre each has."""
    labels = np.arange(samples) % 3
    return np.random.default_rng(seed).normal(size=(samples, 4)) + 4 * np.eye(4)[labels], labels


def stripes(samples, seed=0):
    """Images of bytes (N, 1, 8, 8), where class n has a bright row 3n."""
    labels = np.arange(samples) % 3
    images = np.random.default_rng(seed).integers(0, 100, (samples, 1, 8, 8), np.uint8)
    images[np.arange(samples), 0, 3 * labels] = 255
    return fl.data.ImageDataset(fl.tensor(images), fl.tensor(labels), classes=["top", "middle", "bottom"])


def dense_net():
    return nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))


def conv_net():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(36, 3)),
    )


def fit_stripes(seed, device="cpu", **options):
    """A run with every kind of state. `seed` stands for what differs from one process to the next."""
    fl.manual_seed(seed)
    net = conv_net().to(device)
    optimizer = fl.optim.AdamW(net.parameters(), lr=0.01)
    schedule = fl.optim.lr_scheduler.ExponentialLR(optimizer, 0.97)
    trainer = fl.Trainer(net, optimizer, metrics="accuracy", schedule=schedule, schedule_every="update")
    usual = {"epochs": 3, "batch_size": 4, "validation": stripes(4, seed=1), "progress": False}
    trainer.fit(stripes(16), augment=fl.data.transforms.RandomCrop(8, padding=1), **usual | options)
    return trainer


def timeless(history):
    return [row | {"seconds": 0} for row in history.rows]


class Recorder(fl.train.Callback):
    def __init__(self, stop_at=None):
        self.events, self.stop_at = [], stop_at

    def on_start(self, trainer):
        self.events.append("start")

    def on_step(self, trainer, scalars):
        self.events.append(trainer.updates)
        if trainer.updates == self.stop_at:
            trainer.stop()

    def on_epoch(self, trainer, logs):
        self.events.append(f"epoch {logs['epoch']}")

    def on_end(self, trainer):
        self.events.append("end")


class At(fl.train.Callback):
    """Calls `action(trainer)` after one update."""

    def __init__(self, update, action):
        self.update, self.action = update, action

    def on_step(self, trainer, scalars):
        if trainer.updates == self.update:
            self.action(trainer)
