"""What the pages point to exists: links, headings, source files and Python names."""

import pkgutil
import re

import pytest

from support.pages import MANUAL, ROOT, name_of, prose

PAGES = [*MANUAL, *sorted(ROOT.glob("docs/*/*.md")), *sorted(ROOT.glob("[be][ex]*/**/README.md"))]
PACKAGES = {"fl": "fuselet", "fuselet": "fuselet", "nn": "fuselet.nn", "F": "fuselet.nn.functional"}


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def broken_links(page):
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def missing_files(page):
    paths = re.findall(
        r"(?<![\w/.])(?:bench|csrc|docs|examples|python|tests)/[\w/.*-]*[\w*]", page.read_text()
    )
    return [path for path in paths if not any(ROOT.glob(path)) and "SCRIPT" not in path]


def unknown_names(page):
    for package, rest in re.findall(rf"`({'|'.join(PACKAGES)})((?:\.\w+)+)", prose(page)):
        try:
            pkgutil.resolve_name(PACKAGES[package] + rest)
        except AttributeError:
            yield package + rest


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_page_refers_to_what_exists(page):
    # Two pages name what Fuselet lacks, and the keys of a file's header.
    names = [] if page.name in ("pytorch.md", "saving.md") else unknown_names(page)
    assert [*broken_links(page), *missing_files(page), *names] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[\w-]+\.md)\) \|", (ROOT / "README.md").read_text()))
    assert listed == {name_of(page) for page in MANUAL[1:]}
