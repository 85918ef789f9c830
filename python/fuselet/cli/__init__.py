"""The `fuselet` command. Each module in the lists below adds its own command with `register`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from fuselet import __version__
from fuselet.cli import demo, info, predict, sample, train_classifier, train_gan, train_rbm, training

_TRAINERS = (train_classifier, train_gan, train_rbm)
_COMMANDS = (predict, sample, demo, info)

# What bad input raises. Any other exception is a bug of ours, and keeps its traceback.
_ERRORS = (
    ArithmeticError,
    ImportError,
    IndexError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    try:
        if "resume" in args:
            training.recall_options(args)
            args = parser.parse_args(argv)
        args.command(args)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except _ERRORS as error:
        sys.exit(f"fuselet: {' '.join(str(error).split()) or type(error).__name__}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _Parser(
        prog="fuselet", description="Fast deep learning with PyTorch's API."
    )
    parser.add_argument("--version", action="version", version=f"fuselet {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    train_parser = commands.add_parser("train", help="train a model, and keep it in a folder")
    kinds = train_parser.add_subparsers(title="models", metavar="MODEL", required=True)
    for module in _TRAINERS:
        module.register(kinds)
    for module in _COMMANDS:
        module.register(commands)
    return parser
