"""The `fuselet` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from fuselet import __version__
from fuselet.cli.demo import demo
from fuselet.cli.info import info


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(_parser().parse_args(argv))
    command = arguments.pop("command")
    try:
        command(**arguments)
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"fuselet: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fuselet", description="Fast deep learning with PyTorch's API.")
    parser.add_argument("--version", action="version", version=f"fuselet {__version__}")
    commands = parser.add_subparsers(title="commands", required=True)

    demo_parser = commands.add_parser("demo", help="train a small convolutional net on handwritten digits")
    demo_parser.add_argument(
        "--epochs", type=_positive, default=20, help="passes over the data (default: 20)"
    )
    demo_parser.add_argument("--device", default="cpu", help="cpu (default) or cuda")
    demo_parser.set_defaults(command=demo)

    info_parser = commands.add_parser("info", help="show the version, instruction set, threads and GPUs")
    info_parser.set_defaults(command=info)
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, but got '{text}'")
    return int(text)
