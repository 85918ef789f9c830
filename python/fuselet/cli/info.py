"""`fuselet info`: what this installation runs on."""

from __future__ import annotations

import argparse
import platform

import fuselet as fl
from fuselet.cli.arguments import Subparsers


def register(commands: Subparsers) -> None:
    parser = commands.add_parser("info", help="show the version, instruction set, threads and GPUs")
    parser.set_defaults(command=info)


def info(args: argparse.Namespace) -> None:
    facts = {
        "fuselet": fl.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "instruction set": f"{fl.instruction_set()} (available: {', '.join(fl.instruction_sets())})",
        "threads": fl.get_num_threads(),
        "GPUs": _gpus(),
    }
    for name, fact in facts.items():
        print(f"{name:<17}{fact}")


def _gpus() -> str:
    try:
        fl.cuda.init()
    except RuntimeError as reason:
        return f"none: {reason}"
    return ", ".join(map(fl.cuda.get_device_name, range(fl.cuda.device_count())))
