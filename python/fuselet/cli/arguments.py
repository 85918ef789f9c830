"""Types and options that several commands share."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    Subparsers: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Subparsers = argparse.Action


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, but got '{text}'")
    return int(text)


def positive_number(text: str) -> float:
    if not 0 < _number(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number, but got '{text}'")
    return float(text)


def fraction(text: str) -> float:
    if not 0 <= _number(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 up to, but not, 1; got '{text}'")
    return float(text)


def image_size(text: str) -> tuple[int, int]:
    """Reads "64", or "48x64" as height and width."""
    height, _, width = text.partition("x")
    return positive(height), positive(width or height)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
