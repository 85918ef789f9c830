"""Trains a tiny model for very many steps with each trainer, and measures what the process holds."""

import ctypes
import gc
import itertools
import sys
from typing import NamedTuple

import numpy as np

import fuselet as fl
from fuselet import nn

BATCH_SIZE = 4
BITS = np.random.default_rng(0).integers(0, 2, (800, 16)).astype(np.float32)
LABELS = np.arange(len(BITS)) % 3


def classifier():
    layers = [nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten()]
    net = nn.Sequential(*layers, nn.Dropout(0.1), nn.Linear(8, 3))
    return fl.Trainer(net, metrics="accuracy", schedule="cosine", clip_norm=1.0), (BITS, LABELS)


TRAINERS = {
    "Trainer": classifier,
    "GANTrainer": lambda: (fl.GANTrainer(fl.gan.MLPGAN(16, latent_size=2, hidden=(4,))), (BITS,)),
    "RBMTrainer": lambda: (fl.RBMTrainer(fl.boltzmann.RBM(16, 4), method="pcd"), (BITS,)),
    "DBMTrainer": lambda: (fl.DBMTrainer(fl.boltzmann.DBM([16, 4, 3])), (BITS,)),
    "DBNTrainer": lambda: (fl.DBNTrainer(fl.boltzmann.DBN([16, 4, 3])), (BITS,)),
}


class Held(NamedTuple):
    heap_bytes: int  # What malloc has handed out, to the engine and to Python.
    python_blocks: int
    tensor_bytes: int
    plans: int


class _Mallinfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "arena a b c mapped d e in_use f g".split()]  # noqa: SIM905


def held():
    gc.collect()
    heap, counts = 0, fl.statistics()
    if mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None):  # It is glibc's.
        mallinfo.restype = _Mallinfo
        heap = (info := mallinfo()).in_use + info.mapped
    tensors = counts["bytes_in_use"] + counts["bytes_cached"] + counts["arena_bytes"]
    return Held(heap, sys.getallocatedblocks(), tensors, counts["plans_built"])


def growth(name, through, steps):
    """Between the end of the first fifth of the steps and the last one. `through` is "fit" or "step"."""
    trainer, data = TRAINERS[name]()
    marks = []

    def mark(done):
        if done in (steps // 5, steps):
            marks.append(held())

    if through == "fit":
        watcher, counter = fl.train.Callback(), itertools.count(1)
        watcher.on_step = lambda *_: mark(next(counter))
        trainer.fit(data, updates=steps, batch_size=BATCH_SIZE, callbacks=[watcher], progress=False)
    else:
        for done in range(1, steps + 1):
            start = done * BATCH_SIZE % len(BITS)
            trainer.step(tuple(part[start : start + BATCH_SIZE] for part in data))
            mark(done)
    return Held(*(last - first for first, last in zip(marks[0], marks[-1], strict=True)))


def is_flat(grown, steps):
    """The least that a step could leak is one of Python's blocks, or 16 bytes. The history's row for each
    epoch of 200 steps is less. A few plans come late, such as that of the first report."""
    spare_bytes = 20_000 + 2 * steps + 100_000 * min(grown.plans, 10)
    return grown.python_blocks < 100 + steps / 10 and grown.heap_bytes + grown.tensor_bytes < spare_bytes
