"""Reads the project's Markdown."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_FENCED = re.compile(r"^```(.*?)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    """`kind` is what follows the opening fence, and `line` the number of that line."""

    kind: str
    text: str
    line: int


def blocks(page):
    text = page.read_text()
    return [Block(m[1], m[2], text.count("\n", 0, m.start()) + 1) for m in _FENCED.finditer(text)]


def prose(page):
    return _FENCED.sub("", page.read_text())


def name_of(page):
    return str(page.relative_to(ROOT))
