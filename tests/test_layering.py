"""Dependencies point one way, as docs/architecture.md says. These tests only read the source."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE, ENGINE = ROOT / "python" / "fuselet", ROOT / "csrc"

# A package may import those of the rows above its own. Private and single modules only have to form no cycle.
LAYERS = [
    {"_composed", "serialization"},
    {"autograd"},
    {"nn"},
    {"optim", "metrics", "distributions", "data", "export"},
    {"models", "distributed", "utils"},
    {"train"},
    {"gan", "boltzmann"},
    {"interop", "cli"},
]

# What each folder of the engine may include besides its own headers.
PLANS = (
    "graph/backend.h",
    "graph/plan.h",
    "graph/steps.h",
    "graph/routines",
    "graph/profile.h",
    "graph/describe.h",
)
INCLUDES = {
    "core": (),
    "formulas": (),
    "graph": ("core/", "formulas/"),
    "autograd": ("core/", "graph/"),
    "ops": ("core/", "formulas/", "graph/", "autograd/"),
    "cpu": ("core/", "formulas/", *PLANS),
    "cuda": ("core/", "formulas/", *PLANS),
    "bindings": ("core/", "formulas/", "graph/", "autograd/", "ops/", "cpu/", "cuda/backend.h"),
}


def run_time_imports(node):
    """Those inside functions count, and those under `if TYPE_CHECKING` do not."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    only_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if only_for_types else ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from run_time_imports(child)


def import_graph():
    """For each module but the root, the others that it imports. Names leave out "fuselet."."""
    files = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"
    }

    def module_of(name):
        return name if not name or name in files else module_of(name.rpartition(".")[0])

    return {
        module: {
            module_of(name.removeprefix("fuselet."))
            for name in run_time_imports(ast.parse(path.read_text()))
            if name.startswith("fuselet.")
        }
        - {"", module}
        for module, path in files.items()
    }


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_python_imports_point_one_way():
    modules, packages = import_graph(), {}
    for module, imported in modules.items():
        package = module.partition(".")[0]
        packages.setdefault(package, set()).update({name.partition(".")[0] for name in imported} - {package})
    # A module that gives a package a second path, as `nn.modules` does, imports the package that it is in.
    assert cycle_in({a: {b for b in modules[a] if not a.startswith(f"{b}.")} for a in modules}) is None
    assert cycle_in(packages) is None
    level = {package: row for row, layer in enumerate(LAYERS) for package in layer}
    assert level.keys() == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert not [(a, b) for a in level for b in packages[a] if b in level and level[b] >= level[a]]


def test_includes_point_one_way():
    sources = [path for path in ENGINE.rglob("*") if path.suffix in (".h", ".cpp", ".cuh")]
    graph = {
        str(path.relative_to(ENGINE)): re.findall(r'^#include "(.+/.+)"', path.read_text(), re.MULTILINE)
        for path in sources
    }
    assert cycle_in(graph) is None
    for source, headers in graph.items():
        folder = source.partition("/")[0]
        assert not [h for h in headers if not h.startswith((f"{folder}/", *INCLUDES[folder]))], source
