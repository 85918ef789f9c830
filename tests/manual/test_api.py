"""The API reference is current and complete, and what has a name of PyTorch's also has its arguments."""

import contextlib
import fnmatch
import importlib
import inspect
import re
import runpy
from operator import attrgetter

import pytest

from support.pages import ROOT
from support.vision import torchvision  # noqa: F401  The reference names its modules.

API = runpy.run_path(ROOT / "docs" / "make_api.py")
MODULES = {name: twin for page in API["PAGES"].values() for name, twin in page.items()}
DIFFERENCES = re.findall(r"`([\w*]+)=?`", (ROOT / "docs" / "pytorch.md").read_text())
# Bases and whole nets with arguments of their own, and two whose only argument has another name.
OWN_SIGNATURES = {"RNNCellBase", "ResNet", "GoogLeNet", "enable_grad", "from_dlpack"}


def test_the_reference_is_current():
    files = API["files"]()
    stale = [path.name for path, text in files.items() if not path.exists() or path.read_text() != text]
    assert not stale, "run: python docs/make_api.py"
    assert set(ROOT.glob("docs/api/*")) <= set(files)


@pytest.mark.parametrize("module", MODULES)
def test_a_name_has_a_docstring_or_is_pytorchs(module):
    twin = MODULES[module] and importlib.import_module(MODULES[module])
    unexplained = []
    for entry in API["entries"](module):
        theirs = getattr(twin, entry.name, None)
        unexplained += [entry.name] * (not entry.doc and theirs is None)
        unexplained += [
            f"{entry.name}.{x.name}"
            for x in entry.members
            if not (x.doc or f"`{x.name}`" in entry.doc or hasattr(theirs, x.name))
        ]
    assert not unexplained, " ".join(unexplained)


def is_named_among_the_differences(name):
    """The page may use a pattern, such as `Lazy*`."""
    return any(fnmatch.fnmatchcase(name, word) for word in DIFFERENCES)


@pytest.mark.parametrize("module", ["nn", "optim", "optim.lr_scheduler", "data.transforms"])
def test_the_manual_names_each_missing_class(module):
    ours, theirs = map(importlib.import_module, (f"fuselet.{module}", MODULES[f"fuselet.{module}"]))
    theirs = getattr(theirs, "transforms", theirs)  # The automatic policies lie beside that module.
    public = {name: getattr(theirs, name) for name in getattr(theirs, "__all__", dir(theirs))}
    missing = [name for name, thing in public.items() if isinstance(thing, type) and not hasattr(ours, name)]
    assert [name for name in missing if not is_named_among_the_differences(name)] == []


def signatures(module):
    """Pairs of ours and PyTorch's, wherever both are written in Python."""
    ours, theirs = map(importlib.import_module, (module, MODULES[module]))
    for entry in API["entries"](module):
        for path in (entry.name, *(f"{entry.name}.{member.name}" for member in entry.members)):
            with contextlib.suppress(AttributeError, TypeError, ValueError):
                yield path, *[inspect.signature(attrgetter(path)(each)).parameters for each in (ours, theirs)]


@pytest.mark.parametrize("module", [name for name, twin in MODULES.items() if twin])
def test_arguments_and_defaults_are_pytorchs_unless_the_manual_says_otherwise(module):
    problems = []
    for path, ours, theirs in signatures(module):
        if path in OWN_SIGNATURES or any(p.kind == p.POSITIONAL_ONLY for p in ours.values()):
            continue
        takes_any = any(p.kind == p.VAR_KEYWORD for p in ours.values())
        for name, p in theirs.items():
            if name in ours:
                # None stands for a default that one of the two works out later.
                texts = {
                    re.sub(r"^(fuselet|torch)\.", "", str(getattr(x.default, "value", x.default)))
                    for x in (p, ours[name])
                }
                if not (len(texts) == 1 or "None" in texts or p.default in (p.empty, ours[name].default)):
                    problems.append(f"{path}'s {name} has the defaults {texts}")
            elif p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and name != "self" and name[0] != "_":
                problems += [f"{path} lacks {name}"] * (
                    not takes_any and not is_named_among_the_differences(name)
                )
        first, second = (
            [name for name, p in each.items() if p.kind == p.POSITIONAL_OR_KEYWORD][path.count(".") :]
            for each in (ours, theirs)
        )
        problems += [f"{path} has another order"] * (first[: len(second)] != second[: len(first)])
    assert not problems, "; ".join(problems)
