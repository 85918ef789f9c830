"""`_core.pyi` says what the engine does: its names, and their arguments and defaults."""

import ast
import inspect
import re
from pathlib import Path

import fuselet as fl
from fuselet import _core

STUB = ast.parse(Path(fl.__file__).with_name("_core.pyi").read_text())


def public(names):
    return {name for name in names if not name.startswith("_")}


def declared(body):
    nodes = [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.AnnAssign)]
    return {node.target.id if isinstance(node, ast.AnnAssign) else node.name for node in nodes}


def test_the_stub_declares_exactly_what_the_engine_exports():
    assert public(declared(STUB.body)) == public(vars(_core))
    for node in STUB.body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            real = getattr(_core, node.name)
            assert declared(node.body) <= set(dir(real))
            assert public(declared(node.body)) == public(vars(real))


def arguments_in(node):
    """Each name with the text of its default, or None. "*" stands before those that are keyword-only."""
    given, texts = node.args, lambda values: [value and ast.unparse(value) for value in values]
    names = [None] * len(given.posonlyargs) + [argument.arg for argument in given.args]
    positional = zip(names, [None] * (len(names) - len(given.defaults)) + texts(given.defaults), strict=True)
    named = [*zip([argument.arg for argument in given.kwonlyargs], texts(given.kw_defaults), strict=True)]
    return [*positional, *[("*", None)] * bool(named), *named]


def real_definition(function):
    """From Python's own signature, or from the one that pybind11 puts in the docstring."""
    text = f"f{inspect.signature(function)}" if inspect.isfunction(function) else function.__doc__
    inside = text.splitlines()[0].partition("(")[2].rpartition(") ->")[0].replace(" from:", " from_:")
    while (plainer := re.sub(r"(?<=\w)\[[^][]*\]", "", inside)) != inside:
        inside = plainer
    return ast.parse(f"def f({re.sub(r': [^,=]*', '', inside)}): ...").body[0]


def mismatches(owner, body, skipped):
    nodes = [node for node in body if isinstance(node, ast.FunctionDef) and not node.name.startswith("__")]
    for node in nodes:
        if "property" in (decorators := [ast.unparse(each) for each in node.decorator_list]):
            continue
        real = real_definition(getattr(owner, node.name))
        if real.args.vararg or real.args.kwarg:  # These take their arguments apart by hand.
            continue
        stated, actual = arguments_in(node)[skipped:], arguments_in(real)
        actual = actual[skipped or inspect.ismethod(getattr(owner, node.name)) :]
        if "overload" in decorators:
            agrees = dict(stated).keys() <= {None, *dict(actual)}
        else:
            agrees = len(stated) == len(actual) and all(map(agree, stated, actual))
        if not agrees:
            yield f"{node.name}: {stated} in the stub, but {actual}"


def plain(text):
    value = eval(text, vars(fl))
    return str(value) if isinstance(value, fl.device) else value


def agree(stated, actual):
    """The engine may spell a default as None, to save the work of applying it."""
    (name, default), (real_name, real_default) = stated, actual
    if name not in (None, real_name) or (default is None) != (real_default is None):
        return False
    return real_default in (None, "None", default) or plain(default) == plain(real_default)


def test_the_stub_has_the_engines_arguments_and_defaults():
    found = list(mismatches(_core, STUB.body, 0))
    for node in STUB.body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            found += mismatches(getattr(_core, node.name), node.body, 1)
    assert not found, "\n".join(found)
