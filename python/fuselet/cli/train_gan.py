"""`fuselet train gan`: from images or a table to a run that `fuselet sample` can use."""

from __future__ import annotations

import argparse
from pathlib import Path

import fuselet as fl
from fuselet.cli import training
from fuselet.cli.arguments import Subparsers, positive, positive_number
from fuselet.data.images import is_image_shape


def register(kinds: Subparsers) -> None:
    epochs = "as many as show 640,000 images or 320,000 rows"
    parser = training.add_parser(
        kinds, "gan", "train a GAN on images or vectors", epochs=epochs, batch_size=64
    )
    add = parser.add_argument_group("model").add_argument
    add("--conditional", action="store_true", help="learn the classes, so that a sample's can be chosen")
    add("--width", type=positive, metavar="N", help="of the networks (default: 64, grey 32, vectors 128)")
    add(
        "--objective",
        default="non-saturating",
        metavar="NAME",
        help="minimax, non-saturating (default), least-squares, hinge or wasserstein",
    )
    add("--lr", type=positive_number, help="the rate of both networks (default: the model's own)")
    add = parser.add_argument_group("data").add_argument
    training.add_size(add)
    add(
        "--augment",
        action=argparse.BooleanOptionalAction,
        help="distort what the discriminator sees (default: if there are under 5,000 images)",
    )
    parser.set_defaults(command=train_gan)


def train_gan(args: argparse.Namespace) -> None:
    options = training.start(args)
    data = training.read(args)
    if args.conditional and not data.classes:
        raise ValueError(
            f"--conditional needs classes, such as a subfolder for each, but {args.data} has none"
        )
    shape = tuple(data.sample_shape)
    if len(shape) == 1:
        data.divisor = 1  # A table of bytes keeps its units.
    gan = _network(shape, len(data.classes) if args.conditional else None, args.width).to(args.device)
    trainer = fl.GANTrainer(gan, args.objective, lr=args.lr, diff_augment=args.augment)
    trainer.fit(data, **options)
    if fl.distributed.rank() == 0:
        if is_image_shape(shape):
            folder = Path(args.out).expanduser()
            fl.data.save_image(fl.gan.interpolation_grid(gan), folder / "interpolation.png")
            fl.data.save_image(fl.gan.nearest_grid(gan, data, k=min(3, len(data))), folder / "nearest.png")
        print(f"the run is in {args.out}")


def _network(shape: tuple[int, ...], classes: int | None, width: int | None) -> fl.gan.GAN:
    if len(shape) == 3:
        return fl.gan.DCGAN(shape, classes=classes, width=width)
    return fl.gan.MLPGAN(shape, classes=classes, hidden=[width or 128] * 3)
