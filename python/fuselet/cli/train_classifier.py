"""`fuselet train classifier`: from labelled files to a run that `fuselet predict` can use."""

from __future__ import annotations

import argparse
import sys
from typing import Any

import fuselet as fl
from fuselet.cli import training
from fuselet.cli.arguments import Subparsers, fraction, positive, positive_number
from fuselet.models.pretrained import IMAGENET_MEAN, IMAGENET_STD
from fuselet.train import recipe

_HOLDOUT, _MOST_HELD_OUT = 0.1, 5000


def register(kinds: Subparsers) -> None:
    epochs = (
        f"{recipe.EPOCHS}, {2 * recipe.EPOCHS} with mirroring, up to {recipe.MOST_EPOCHS} for a small set"
    )
    parser = training.add_parser(
        kinds, "classifier", "train a classifier of images or vectors", epochs=epochs, batch_size=64
    )
    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="NAME", help="such as resnet18, or a pattern (default: a net that fits the data)")
    add("--pretrained", metavar="SOURCE", help="ImageNet weights for --model: a file or a Hugging Face name")
    add(
        "--lr",
        type=positive_number,
        help=f"the peak rate (default: {recipe.LEARNING_RATE}; less if pretrained)",
    )
    add(
        "--weight-decay",
        type=fraction,
        default=recipe.WEIGHT_DECAY,
        metavar="W",
        help="(default: %(default)s)",
    )
    add(
        "--label-smoothing",
        type=fraction,
        default=recipe.LABEL_SMOOTHING,
        metavar="S",
        help="(default: %(default)s)",
    )
    add(
        "--patience",
        type=positive,
        metavar="N",
        help="stop after N epochs without a better validation accuracy",
    )
    add = parser.add_argument_group("data").add_argument
    training.add_size(add)
    add(
        "--holdout",
        type=fraction,
        metavar="F",
        help="share to validate on (default: 0.1 if DATA has one split)",
    )
    switch = argparse.BooleanOptionalAction
    add("--augment", action=switch, default=True, help="shift images at random (default: yes)")
    add(
        "--flip",
        action=switch,
        help="mirror them too (default: if they are in colour, and no class has a side)",
    )
    parser.set_defaults(command=train_classifier)


def train_classifier(args: argparse.Namespace) -> None:
    options = training.start(args)
    train, validation, test, shape = _read_data(args)
    classes = len(fl.data.classes_of(train) or ())
    net = _network(args, shape, classes).to(args.device)
    augments = args.augment and len(shape) == 3
    if args.flip and not augments:
        raise ValueError("--flip is for images, and does not go with --no-augment")
    flip = augments and args.flip
    if flip is None:
        flip = shape[0] == 3 and recipe.survives_mirroring(train, classes)
    whole_batch = args.batch_size * fl.distributed.world_size()
    batches, pretrained = max(1, len(train) // whole_batch), bool(args.pretrained)
    recipe.quicken_batch_norm(net, batches)
    if not training.has_length(args):
        options["epochs"] = recipe.default_epochs(batches, flip, pretrained)
    if args.patience and validation is None:
        raise ValueError("--patience needs validation data: give --holdout, such as 0.1")
    if not args.quiet and fl.distributed.rank() == 0:
        print(
            f"{len(train):,} samples of {'x'.join(map(str, shape))} in {classes} classes"
            f"{', shifted' * augments}{' and mirrored' * flip}; {len(validation or ()):,} for validation; "
            f"{sum(p.numel() for p in net.parameters()):,} parameters",
            file=sys.stderr,
        )

    lr = args.lr or (recipe.FINE_TUNING_RATE if pretrained else recipe.LEARNING_RATE)
    trainer = recipe.classifier_trainer(net, lr, args.weight_decay, args.label_smoothing, pretrained)
    history = trainer.fit(
        train,
        drop_last=len(train) >= whole_batch,  # A few samples would upset the statistics of batch norm.
        augment=recipe.augmentation(shape, flip) if augments else None,
        validation=validation,
        monitor=None if validation is None else "val_accuracy",
        patience=args.patience,
        **options,
    )
    if validation is not None:
        row = history.rows[history.best_epoch - 1 if args.patience and history.best_epoch else -1]
        print(f"validation accuracy: {row['val_accuracy']:.2%} on {len(validation):,} samples")
    if test is not None:  # It is scored once, and so has no say in any choice.
        accuracy = trainer.validate(test, args.batch_size)["accuracy"]
        print(f"test accuracy: {accuracy:.2%} on {len(test):,} samples")
    print(f"the run is in {args.out}")


def _read_data(args: argparse.Namespace) -> tuple[Any, Any, Any, tuple[int, ...]]:
    """The training, validation and test sets, of which the last two may be None, and a sample's shape."""
    whole = training.read(args, channels=3 if args.pretrained else None)
    if len(whole.classes or ()) < 2:
        found = "one" if whole.classes else "other targets" if len(whole[0]) > 1 else "no labels"
        raise ValueError(
            "a classifier needs two classes or more, such as a subfolder or an integer label for each, but "
            f"{args.data} has {found}"
        )
    shape = tuple(whole.sample_shape)
    alike: dict[str, Any] = {"classes": whole.classes}
    if len(shape) == 3 and whole.divisor == 255 and shape[0] in (1, 3):
        alike |= {"size": shape[1:], "channels": shape[0]}
    others = {s: training.read(args, s, **alike) for s in fl.data.splits(args.data) if s != "train"}
    labelled = {split: dataset for split, dataset in others.items() if len(dataset[0]) > 1}
    train, validation, test = whole, labelled.get("val"), labelled.get("test")
    if validation is None:
        usual = 0 if test is not None else min(_HOLDOUT, _MOST_HELD_OUT / len(whole))
        if count := int(len(whole) * (usual if args.holdout is None else args.holdout)):
            train, validation = fl.data.random_split(whole, [len(whole) - count, count])
    elif args.holdout is not None:
        raise ValueError(f"--holdout is for data without a val split, and {args.data} has one")
    if len(shape) == 3:
        statistics = (IMAGENET_MEAN, IMAGENET_STD) if args.pretrained else fl.data.channel_statistics(train)
        for dataset in whole, *labelled.values():
            dataset.transform = fl.data.transforms.Normalize(*statistics)
    return train, validation, test, shape


def _network(args: argparse.Namespace, shape: tuple[int, ...], classes: int) -> fl.nn.Module:
    if not args.pretrained:
        return fl.models.classifier(args.model or fl.models.default_pattern(shape), shape, classes)
    if args.model not in fl.models.CLASSIFIERS or args.model in ("mlp", "lenet5", "lenet5_1998"):
        raise ValueError("--pretrained needs the --model that the weights are for, such as resnet18")
    net: fl.nn.Module = getattr(fl.models, args.model)(num_classes=classes, pretrained=args.pretrained)
    return net
