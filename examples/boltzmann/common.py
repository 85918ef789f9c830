"""What the reproductions share: their arguments, MNIST (LeCun, Cortes and Burges), and an RBM's scores."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import fuselet as fl
from fuselet.boltzmann import RBM, binarize, draw_filters, draw_samples

IMAGE = (28, 28)
_HELD_OUT = 10_000


class Split(NamedTuple):
    images: fl.Tensor  # (N, 784)
    labels: fl.Tensor


def parse(description: str, **options: float) -> argparse.Namespace:
    """Each of `options` becomes an option with that default."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="holds MNIST's four IDX files")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--out", type=Path, help="a folder for checkpoints and pictures; a second run resumes"
    )
    parser.add_argument("--holdout", action="store_true", help="score on 10,000 training images, for tuning")
    for name, default in options.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", default=default, help=f"(default: {default})", type=type(default)
        )
    args = parser.parse_args()
    fl.manual_seed(args.seed)
    return args


def mnist(args: argparse.Namespace, method: str | None = None) -> tuple[Split, Split]:
    """The training and the test set, in grey levels or binarised once by `method`."""
    splits = []
    for name in "train", "test":
        images, labels = fl.data.load(args.folder, split=name)[:]
        images = images.flatten(1) if method is None else binarize(images.flatten(1), method)
        splits.append(Split(images.to(args.device), labels.to(args.device)))
    train, test = splits
    if args.holdout:
        return Split(*(part[:-_HELD_OUT] for part in train)), Split(*(part[-_HELD_OUT:] for part in train))
    return train, test


def saving(args: argparse.Namespace, name: str) -> dict[str, Any]:
    """The arguments of `fit` that keep a run under --out."""
    return {} if args.out is None else {"out": args.out / name, "resume": True}


def score_rbm(args: argparse.Namespace, rbm: RBM, train: Split, test: Split, name: str) -> None:
    """AIS tends to overstate the likelihood and its reverse to understate it, so they should nearly meet."""
    for method in "ais", "reverse_ais":
        log_z = rbm.log_partition(method, data=train.images, steps=args.ais_steps)
        scores = [rbm.log_likelihood(split.images, log_z) for split in (train, test)]
        print(f"log-likelihood: train {scores[0]}, test {scores[1]}")
    if args.out:
        draw_filters(rbm, IMAGE, args.out / f"{name}-filters.png", count=64)
        draw_samples(rbm.sample(64, steps=5000, means=True), IMAGE, args.out / f"{name}-samples.png")
