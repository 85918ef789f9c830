"""Deals seeds out to the generators of random programs, so that the costly ones get few."""

from typing import NamedTuple

from support.generator import Generator
from support.programs import check
from support.themes import LargeGenerator, NetGenerator, TypesGenerator, WritingGenerator


class Theme(NamedTuple):
    name: str
    generator: type
    lines: int
    data_sets: int = 1


THEMES = [
    Theme("large", LargeGenerator, 30, data_sets=2),
    *[Theme("nets", NetGenerator, 16, data_sets=2)] * 5,
    *[Theme("small", Generator, 40)] * 16,
    *[Theme("writes", WritingGenerator, 40)] * 12,
    *[Theme("types", TypesGenerator, 40)] * 16,
]


def theme_of(seed):
    return THEMES[seed // 4 % len(THEMES)]


def trial(seed):
    name, generator, lines, data_sets = theme_of(seed)
    precision = "float64" if seed % 4 == 3 and name != "types" else "float32"

    def run(announce):
        announce(case := f"program {seed} ({name})", seconds=300)
        try:
            check(generator(seed).program(lines), "cpu", precision, data_sets)
        except AssertionError as error:
            yield f"{case}: {error}"

    return run
