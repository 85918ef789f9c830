"""What the `fuselet train` commands share: their common options, and how a run remembers the rest."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fuselet as fl
from fuselet.cli.arguments import Subparsers, add_device, image_size, positive, positive_number

# These belong to one command line. A run remembers every other option.
_NOT_REMEMBERED = (
    *("command", "parser", "default_epochs", "data", "out", "resume", "overwrite", "device", "distributed"),
    *("epochs", "updates", "minutes", "quiet"),
)
LONGEST_SIDE = 256  # Of image files without --size. A batch of whole photos would not fit in memory.


def add_parser(
    subparsers: Subparsers, name: str, help: str, *, epochs: int | str, batch_size: int
) -> argparse.ArgumentParser:
    """`epochs` is the default length, or words for it if the command chooses one itself."""
    parser = subparsers.add_parser(name, help=help, description=f"{help[0].upper()}{help[1:]}.")
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a folder of images, IDX or CIFAR files, an NPY or NPZ file, or a known name",
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder for this run")
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument("--resume", action="store_true", help="go on with the run in DIR, and its options")
    earlier.add_argument("--overwrite", action="store_true", help="replace the run in DIR")
    length = parser.add_argument_group("length", "Training ends at whichever limit comes first.")
    length.add_argument(
        "--epochs", type=positive, metavar="N", help=f"passes over the data (default: {epochs})"
    )
    length.add_argument("--updates", type=positive, metavar="N", help="steps of the optimizer")
    length.add_argument("--minutes", type=positive_number, metavar="M", help="time to train for")
    parser.add_argument(
        "--batch-size",
        type=positive,
        default=batch_size,
        metavar="N",
        help="for each rank (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of all randomness (default: 0)")
    add_device(parser)
    parser.add_argument("--distributed", action="store_true", help="train on all ranks that mpiexec started")
    parser.add_argument("--keep-every", type=positive, metavar="N", help="keep a checkpoint every N epochs")
    parser.add_argument("--tensorboard", action="store_true", help="write logs to DIR/tensorboard")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.set_defaults(parser=parser, default_epochs=epochs if isinstance(epochs, int) else None)
    return parser


def recall_options(args: argparse.Namespace) -> None:
    """Joins the MPI job if asked to. For `--resume`, makes the run's options the defaults of the parser."""
    if args.distributed:
        fl.distributed.init()
    notes = None
    if args.resume and fl.distributed.rank() == 0 and Path(args.out, "run.json").expanduser().exists():
        notes = fl.train.load_run(args.out).notes
    notes = fl.distributed.broadcast(notes)
    if notes is not None:
        if (command := notes.get("command")) != args.parser.prog:
            raise ValueError(f"the run in {args.out} is from {command or 'a script'}, not {args.parser.prog}")
        options = {name: notes[name] for name in _remembered(args) if name in notes}
        args.parser.set_defaults(**options)
    args.parser.set_defaults(resuming=notes is not None)


def start(args: argparse.Namespace) -> dict[str, Any]:
    """Seeds the random stream and settles `args.device`. Returns the arguments for `fit`."""
    data, out = (Path(path).expanduser().resolve() for path in (args.data, args.out))
    if data == out and data.is_dir():
        raise ValueError("--out must be another folder than DATA, or the run's files would count as data")
    fl.manual_seed(args.seed)
    if args.distributed and args.device == "cuda":
        fl.cuda.init()
        args.device = str(fl.distributed.device())
    fl.zeros((), device=args.device)  # A device that is missing is reported before the data is read.
    return {
        "epochs": args.epochs if has_length(args) else args.default_epochs,
        "updates": args.updates,
        "seconds": args.minutes and 60 * args.minutes,
        "batch_size": args.batch_size,
        "out": args.out,
        "resume": args.resume,
        "overwrite": args.overwrite,
        "keep_every": args.keep_every,
        "notes": {"command": args.parser.prog} | {name: vars(args)[name] for name in _remembered(args)},
        "tensorboard": args.tensorboard,
        "progress": not args.quiet,
    }


def read(args: argparse.Namespace, split: str = "train", **options: Any) -> Any:
    """A split of DATA, at the size that the command line asks for."""
    return fl.data.load(args.data, split, **{"size": args.size, "max_size": LONGEST_SIDE} | options)


def add_size(add: Callable[..., object]) -> None:
    text = f"of the images (default: their usual one, with sides of at most {LONGEST_SIDE})"
    add("--size", type=image_size, metavar="N|HxW", help=text)


def has_length(args: argparse.Namespace) -> bool:
    """Whether the command line, or the run that it resumes, says how long to train."""
    return bool(args.epochs or args.updates or args.minutes or args.resuming)


def _remembered(args: argparse.Namespace) -> list[str]:
    return [name for name in vars(args) if name not in (*_NOT_REMEMBERED, "resuming")]
