"""The one file that a command writes. An earlier one is replaced only on request."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_options(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--out", metavar="FILE", help=help)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def claim(name: str, overwrite: bool) -> Path:
    """Checks the place before the work that is to go there. A pipe or a device may always be written to."""
    path = Path(name).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: give --out the name of a file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"the folder {path.parent} does not exist")
    if path.is_file() and not overwrite:
        raise FileExistsError(f"{path} exists: give --overwrite, or choose another file")
    return path
