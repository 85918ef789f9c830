"""`fuselet train rbm`: trains a restricted Boltzmann machine."""

from __future__ import annotations

import argparse
import math
from typing import Any

import fuselet as fl
from fuselet.cli import training
from fuselet.cli.arguments import Subparsers, fraction, positive, positive_number


def register(kinds: Subparsers) -> None:
    parser = training.add_parser(
        kinds, "rbm", "train a restricted Boltzmann machine", epochs=20, batch_size=100
    )
    add = parser.add_argument_group("model").add_argument
    add("--hidden", type=positive, default=500, metavar="N", help="hidden units (default: %(default)s)")
    add(
        "--visible-units",
        choices=["bernoulli", "spin", "gaussian", "categorical"],
        default="bernoulli",
        help="for data in [0, 1] (default), in [-1, 1], of any scale, or of category numbers",
    )
    add("--hidden-units", choices=["bernoulli", "spin", "gaussian", "relu"], default="bernoulli")
    add("--categories", type=positive, metavar="N", help="of a categorical unit")
    training.add_size(add)
    add("--binarize", choices=["threshold", "sample"], help="the pixels, once, before training")
    add = parser.add_argument_group("training").add_argument
    add("--method", choices=["pcd", "cd", "noise", "pt"], help="where the chains start (default: pcd)")
    add("-k", type=positive, default=1, metavar="N", help="Gibbs sweeps for each update (default: 1)")
    add("--chains", type=positive, metavar="N", help="(default: 100)")
    add("--lr", type=positive_number, help="the first learning rate, which falls to 0")
    add("--weight-decay", type=fraction, default=0.0, metavar="X")
    add("--sparsity", type=fraction, metavar="P", help="a target for the hidden units' mean")
    add(
        "--validate-every",
        type=positive,
        default=5,
        metavar="N",
        help="epochs between estimates of the likelihood, if DATA has a second split (default: %(default)s)",
    )
    parser.set_defaults(command=train_rbm)


def train_rbm(args: argparse.Namespace) -> None:
    options = training.start(args)
    held_out = [split for split in fl.data.splits(args.data) if split != "train"]
    train = _load(args, "train")
    validation = _load(args, held_out[0]) if held_out else None
    units = math.prod(train[0][0].shape)
    rbm = fl.boltzmann.RBM(
        units,
        args.hidden,
        args.visible_units,
        args.hidden_units,
        categories=args.categories,
        device=args.device,
    )
    trainer = fl.RBMTrainer(
        rbm,
        args.method,
        args.k,
        args.lr,
        chains=args.chains,
        weight_decay=args.weight_decay,
        sparsity=args.sparsity,
    )
    trainer.fit(train, validation=validation, validate_every=args.validate_every, **options)
    print(f"the run is in {args.out}")


def _load(args: argparse.Namespace, split: str) -> Any:
    dataset = training.read(args, split)
    if args.binarize is None:
        return dataset
    bits = fl.boltzmann.binarize(dataset, args.binarize)
    return fl.data.as_dataset(2 * bits - 1 if args.visible_units == "spin" else bits.byte())
