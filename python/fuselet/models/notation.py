"""Reads the textbook notation for nets into a flat list of layers.

pattern := item ("->" item)*
item    := (layer | "[" pattern "]") ("*" count)?
layer   := NAME ("(" argument ("," argument)* ")")? "?"?
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_CHARACTERS = 20_000
MAX_NESTING = 16
MAX_LAYERS = 2_000

# Typographic arrows, dashes and multiplication signs come with text that was pasted from a book or a slide.
_TOKEN = re.compile(
    r"""(?P<space>[\s\ufeff\u200b]+)
      | (?P<arrow>[-\u2013\u2014]+>|[\u2192\u27f6])
      | (?P<times>[*\u00d7\u2217]|[xX](?=\s*[0-9]))
      | (?P<number>-?(?:[0-9]+\.?[0-9]*|\.[0-9]+))
      | (?P<name>[A-Za-z_]+[0-9]*(?:-[0-9]+)?)
      | (?P<other>.)""",
    re.VERBOSE,
)
_SHORTHAND = re.compile(r"(?P<name>[A-Za-z_]+)(?P<kernel>[0-9]+)?(?:-(?P<width>[0-9]+))?")
_CLOSING = {"[": "]", "(": ")"}
_CONTEXT = 60  # Characters to show on each side of a mistake.


class PatternError(ValueError):
    """A mistake in a pattern. `position` is the index of its first character."""

    def __init__(self, problem: str, pattern: str, position: int) -> None:
        super().__init__(problem, pattern, position)
        self.problem, self.pattern, self.position = problem, pattern, position

    def __str__(self) -> str:
        *earlier_lines, before = self.pattern[: self.position].split("\n")
        after = self.pattern[self.position : self.position + _CONTEXT].partition("\n")[0]
        line = f"line {len(earlier_lines) + 1}, " if "\n" in self.pattern.strip() else ""
        shown = before[-_CONTEXT:]
        excerpt = "".join(c if c.isprintable() else " " for c in shown + after).rstrip()
        return f"{line}column {len(before) + 1}: {self.problem}\n  {excerpt}\n  {' ' * len(shown)}^"


class Argument(NamedTuple):
    keyword: str | None
    value: float
    position: int


@dataclass
class Layer:
    name: str  # In upper case, without underscores.
    position: int
    arguments: list[Argument] = field(default_factory=list)
    optional: bool = False


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse(pattern: str) -> list[Layer]:
    """The layers in order, with every repetition written out."""
    if not isinstance(pattern, str):
        raise TypeError(f"a pattern must be a string, but got {type(pattern).__name__}")
    if len(pattern) > MAX_CHARACTERS:
        raise PatternError(f"a pattern may have {MAX_CHARACTERS:,} characters", pattern, MAX_CHARACTERS)
    parser = _Parser(pattern)
    layers = parser.sequence(depth=0)
    parser.expect("end", "'->'")
    return layers


class _Parser:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        tokens = [
            _Token(found[0] if found.lastgroup == "other" else str(found.lastgroup), found[0], found.start())
            for found in _TOKEN.finditer(pattern)
            if found.lastgroup != "space"
        ]
        self.ahead = [_Token("end", "", len(pattern.rstrip())), *reversed(tokens)]

    def error(self, problem: str, token: _Token) -> PatternError:
        return PatternError(problem, self.pattern, token.position)

    def accept(self, *kinds: str) -> _Token | None:
        return self.ahead.pop() if self.ahead[-1].kind in kinds else None

    def expect(self, kind: str, wanted: str) -> _Token:
        if token := self.accept(kind):
            return token
        token = self.ahead[-1]
        found = "the pattern ends" if token.kind == "end" else f"found {token.text[:_CONTEXT]!r}"
        raise self.error(f"expected {wanted}, but {found}", token)

    def check_length(self, layers: float, token: _Token) -> None:
        if layers > MAX_LAYERS:
            raise self.error(f"a net may have {MAX_LAYERS:,} layers", token)

    def sequence(self, depth: int) -> list[Layer]:
        layers = self.item(depth)
        while self.accept("arrow"):
            start = self.ahead[-1]
            layers += self.item(depth)
            self.check_length(len(layers), start)
        return layers

    def item(self, depth: int) -> list[Layer]:
        if opening := self.accept(*_CLOSING):
            if depth == MAX_NESTING:
                raise self.error(f"brackets may nest {MAX_NESTING} deep", opening)
            layers = self.sequence(depth + 1)
            if self.ahead[-1].kind == "end":
                raise self.error(f"this '{opening.text}' is never closed", opening)
            self.expect(_CLOSING[opening.kind], f"'->' or '{_CLOSING[opening.kind]}'")
        else:
            layers = [self.layer()]
        if not self.accept("times"):
            return layers
        count = self.expect("number", "a count")
        if not count.text.isdigit():
            raise self.error("a count must be a whole number, 0 or more", count)
        self.check_length(max(len(layers), 1) * float(count.text), count)
        return layers * int(float(count.text))

    def layer(self) -> Layer:
        token = self.expect("name", "a layer or '['")
        parts = _SHORTHAND.fullmatch(token.text)
        assert parts is not None
        layer = Layer(parts["name"].upper().replace("_", ""), token.position)
        for keyword in ("kernel", "width"):
            if parts[keyword]:
                position = token.position + parts.start(keyword)
                layer.arguments.append(Argument(keyword, float(parts[keyword]), position))
        if self.accept("(") and not self.accept(")"):
            layer.arguments.append(self.argument())
            while self.accept(","):
                layer.arguments.append(self.argument())
            self.expect(")", "',' or ')'")
        layer.optional = self.accept("?") is not None
        return layer

    def argument(self) -> Argument:
        position = self.ahead[-1].position
        if keyword := self.accept("name"):
            self.expect("=", "'='")
        value = float(self.expect("number", "a number").text)
        return Argument(keyword.text.lower() if keyword else None, value, position)
