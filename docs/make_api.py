"""Writes the API reference, docs/api.md and docs/api/, from the installed signatures and docstrings.

python docs/make_api.py

The native engine's come from its stub, `_core.pyi`.
"""

import ast
import enum
import functools
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import fuselet

DOCS = Path(__file__).parent

# Each page's modules, and for each the module of PyTorch or torchvision that has the same names, if any.
PAGES: dict[str, dict[str, str | None]] = {
    "tensors": {"fuselet": "torch", "fuselet.linalg": "torch.linalg"},
    "autograd": {f"fuselet.{name}": f"torch.{name}" for name in ("autograd", "autograd.functional")},
    "nn": {f"fuselet.{name}": f"torch.{name}" for name in ("nn", "nn.init", "nn.utils", "nn.utils.rnn")},
    "functional": {"fuselet.nn.functional": "torch.nn.functional"},
    "optim": {
        f"fuselet.{name}": f"torch.{name}" for name in ("optim", "optim.lr_scheduler", "optim.swa_utils")
    },
    "distributions": {"fuselet.distributions": "torch.distributions"},
    "devices": {
        **{f"fuselet.{name}": f"torch.{name}" for name in ("cuda", "accelerator", "amp")},
        "fuselet.distributed": None,
    },
    "data": {
        "fuselet.data": "torch.utils.data",
        **{
            f"fuselet.data.{x}": f"torchvision.{x}"
            for x in ("datasets", "transforms", "transforms.functional")
        },
    },
    "models": {"fuselet.models": "torchvision.models"},
    "training": dict.fromkeys(f"fuselet.{x}" for x in ("train", "metrics", "regularize", "uncertainty")),
    "gan": {"fuselet.gan": None},
    "boltzmann": {"fuselet.boltzmann": None},
    "interop": dict.fromkeys(f"fuselet.{name}" for name in ("export", "interop.sklearn", "interop.optuna")),
}
# What these define for their subclasses is no business of a user's.
MACHINERY = (
    "Transform",
    "Window",
    "Scaling",
    "VisionDataset",
    "HostDataset",
    "ElementwiseOptimizer",
    "Cycle",
    "LayeredEnergy",
)
NOTICE = "<!-- Written by docs/make_api.py. Change the docstrings, and run that. -->"


class Entry(NamedTuple):
    """`calls` has the name with its arguments, once for each overload. A constant has the name alone."""

    name: str
    calls: list[str]
    doc: str
    members: tuple["Entry", ...] = ()


def stub_entries(body: list[ast.stmt]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for node in body:
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            found[name] = Entry(name, [name], "")
        elif isinstance(node, ast.ClassDef):
            members = stub_entries(node.body)
            calls = [call.replace("__init__", node.name) for call in members.get("__init__", [0, []])[1]]
            shown = tuple(entry for name, entry in sorted(members.items()) if not name.startswith("_"))
            found[node.name] = Entry(node.name, calls or [node.name], ast.get_docstring(node) or "", shown)
        elif isinstance(node, ast.FunctionDef):
            earlier = found.get(node.name, Entry(node.name, [], ""))
            doc = earlier.doc or ast.get_docstring(node) or ""
            found[node.name] = Entry(node.name, [*earlier.calls, stub_call(node)], doc)
    return found


def stub_call(node: ast.FunctionDef) -> str:
    if "property" in map(ast.unparse, node.decorator_list):
        return node.name
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = [part for part in ast.unparse(node.args).split(", ") if part not in ("self", "/")]
    return f"{node.name}({', '.join(arguments)})"


NATIVE = stub_entries(ast.parse(Path(fuselet.__file__).with_name("_core.pyi").read_text()).body)


class Shown(str):
    """A default value, as the reference prints it."""

    __repr__ = str.__str__


def call_of(name: str, thing: Any) -> str:
    if isinstance(thing, enum.EnumType):
        return f"{name}: {', '.join(thing.__members__)}"
    if not callable(thing) or (isinstance(thing, type) and issubclass(thing, Exception)):
        return name
    parameters = [p for p in inspect.signature(thing).parameters.values() if p.name not in ("self", "cls")]
    for i, p in enumerate(parameters):
        value = p.default.value if isinstance(p.default, enum.Enum) else p.default
        default = value if value is p.empty else Shown(getattr(value, "__name__", repr(value)))
        parameters[i] = p.replace(annotation=p.empty, default=default)
    return f"{name}{inspect.Signature(parameters)}"


def doc_of(thing: Any) -> str:
    """A class may take the docstring of a private base, as `BatchNorm2d` does."""
    if isinstance(thing, functools.partial):
        return vars(thing).get("__doc__") or doc_of(thing.func)
    if isinstance(thing, tuple | dict):
        return f"The names {', '.join(f'`{name}`' for name in thing)}."
    if not callable(thing):
        return ""
    owners = [thing, *(base for base in getattr(thing, "__mro__", ()) if base.__name__.startswith("_"))]
    docs = [owner.__doc__ for owner in owners if owner.__doc__]
    # Data classes and named tuples are given their signature as a docstring.
    return next((inspect.cleandoc(doc) for doc in docs if not doc.startswith(f"{name_of(thing)}(")), "")


def name_of(thing: Any) -> str:
    return getattr(thing, "__name__", "")


def members_of(kind: type) -> tuple[Entry, ...]:
    """Its methods and properties, less those that the reference gives with one of its bases."""
    bases = [base for base in kind.__mro__[1:] if base in listed_classes() or base.__name__ in MACHINERY]
    found = []
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        function = getattr(member, "fget", getattr(member, "__func__", member))
        if name.startswith("_") or not (inspect.isfunction(function) and "fuselet" in function.__module__):
            continue
        inherited = [inspect.getattr_static(base, name) for base in bases if hasattr(base, name)]
        if not inherited or (function.__doc__ and member not in inherited):
            call = name if isinstance(member, property) else call_of(name, function)
            found.append(Entry(name, [call], doc_of(function)))
    return tuple(found)


def public_names(module: Any) -> list[str]:
    def is_own(name: str) -> bool:
        home = getattr(getattr(module, name), "__module__", None) or ""
        return module is fuselet or f"{home}.".startswith(f"{module.__name__}.")

    names = getattr(module, "__all__", None) or [
        name for name in dir(module) if name[0] != "_" and is_own(name)
    ]
    return sorted((name for name in names if not inspect.ismodule(getattr(module, name))), key=str.lower)


def modules() -> Iterator[Any]:
    return (importlib.import_module(name) for page in PAGES.values() for name in page)


@functools.cache
def listed_classes() -> set[type]:
    things = (getattr(module, name) for module in modules() for name in public_names(module))
    return {thing for thing in things if isinstance(thing, type)}


def entries(module_name: str) -> Iterator[Entry]:
    module = importlib.import_module(module_name)
    natives = {id(thing): name for name, thing in vars(fuselet._core).items() if name in NATIVE}
    for name in public_names(module):
        thing = getattr(module, name)
        if module is fuselet and name.endswith("Trainer"):  # The pages of their own modules have them.
            continue
        if native := natives.get(id(thing)):
            entry = NATIVE[native]
            yield entry._replace(name=name, calls=[call.replace(native, name, 1) for call in entry.calls])
        else:
            members = members_of(thing) if isinstance(thing, type) else ()
            yield Entry(name, [call_of(name, thing)], doc_of(thing), members)


def spelled(entry: Entry) -> str:
    return " or ".join(f"`{call}`" for call in entry.calls)


def section(module_name: str, counterpart: str | None) -> Iterator[str]:
    yield f"## {module_name}"
    yield inspect.cleandoc(importlib.import_module(module_name).__doc__ or "").partition("\n\n")[0]
    found = list(entries(module_name))
    for entry in found:
        if entry.doc or entry.members:
            yield from (f"### {entry.name}", spelled(entry), entry.doc or f"As `{counterpart}.{entry.name}`.")
            yield "\n".join(
                f"- {spelled(member)}{': ' * bool(member.doc)}{' '.join(member.doc.split())}"
                for member in entry.members
            )
    if plain := [entry for entry in found if not (entry.doc or entry.members)]:
        yield f"### As in {counterpart}"
        yield "\n".join(f"- {spelled(entry)}" for entry in plain)


def files() -> dict[Path, str]:
    """The text of each page of the reference."""
    pages = {}
    for page, sections in PAGES.items():
        parts = [NOTICE, f"# API: {page}", *(part for item in sections.items() for part in section(*item))]
        pages[DOCS / "api" / f"{page}.md"] = "\n\n".join(filter(None, parts)) + "\n"
    rows = [
        f"| [{page}](api/{page}.md) | {', '.join(f'`{name}`' for name in PAGES[page])} |" for page in PAGES
    ]
    pages[DOCS / "api.md"] = INDEX.format(notice=NOTICE, rows="\n".join(rows))
    return pages


INDEX = """\
{notice}

# API reference

Every public name, with its arguments and its docstring. A name that is listed "as in" a module of PyTorch or
torchvision means what it means there. [Coming from PyTorch](pytorch.md) has the differences.

| Page | Modules |
|---|---|
{rows}

The trainers are also at the top of the package, as in `fl.Trainer`. After a change to a name or a docstring,
run `python docs/make_api.py`: a test fails until these pages are current.
"""

if __name__ == "__main__":
    (DOCS / "api").mkdir(exist_ok=True)
    for path, text in files().items():
        path.write_text(text)
