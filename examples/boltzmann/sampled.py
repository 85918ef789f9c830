"""The recipe for pixels that were drawn once from their grey levels, whose noise a model can learn by heart.

Training sees those binary pixels alone. Penalties on the weights' size and on the filters' roughness hold
the noise back, and whitening makes up for the few, large batches.
"""

import argparse
from typing import Any

from common import IMAGE, saving

import fuselet as fl
from fuselet.boltzmann import RBM, Model

BATCH = 500
OPTIONS = {"rbm_epochs": 60, "rbm_lr": 7e-3, "k": 3, "l1_decay": 3e-5, "smoothing": 6e-5}


def roughness(model: Model) -> fl.Tensor:
    """The total variation of the first layer's filters."""
    filters = model.weights[0].unflatten(0, IMAGE)
    return filters.diff(dim=0).abs().sum() + filters.diff(dim=1).abs().sum()


def settings(args: argparse.Namespace, model: Model, lr: float) -> dict[str, Any]:
    """A trainer's arguments."""
    return {
        "k": args.k,
        "chains": BATCH,
        "optimizer": fl.optim.Adam(model.parameters(), lr, betas=(0.7, 0.999)),
        "whitening": True,
        "l1_decay": args.l1_decay,
        "penalty": lambda model: args.smoothing * roughness(model),
    }


def trained_rbm(args: argparse.Namespace, images: fl.Tensor) -> RBM:
    rbm = RBM(784, 500, device=args.device)
    rbm.offset_1.fill_(0.1)  # Hidden units that start mostly off learn strokes, and are quicker to sample.
    trainer = fl.RBMTrainer(rbm, **settings(args, rbm, args.rbm_lr))
    trainer.fit(images, args.rbm_epochs, batch_size=BATCH, **saving(args, "sampled"))
    return rbm
