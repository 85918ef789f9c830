"""Tables, and the name of the machine that they were measured on."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path


def cpu_name(threads: int | None = None) -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else platform.machine()
    count = threads or len(os.sched_getaffinity(0))
    return f"{model[1] if model else 'CPU'} ({vectors}), {count} threads"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for first, *rest in (header, ["-" * width for width in widths], *rows):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        print("|", " | ".join(cells), "|", flush=True)
