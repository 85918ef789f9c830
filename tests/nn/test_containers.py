from collections import OrderedDict

import pytest

import fuselet as fl
from fuselet import nn
from support.twins import in_both


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
@pytest.mark.parametrize(
    "edit",
    [
        "c = c[::2]",
        "c[-1] = new",
        "del c[1]",
        "del c[:2]",
        "c.append(new)",
        "c.insert(1, new)",
        "c.pop(0)",
        "c += type(c)().append(new)",
        "c = c + type(c)().append(new)",
    ],
)
def test_lists_are_edited_as_pytorchs(kind, edit):
    def run(library):
        layers = [library.nn.Linear(width, 1, bias=False) for width in (1, 2, 3, 4)]
        scope = {"new": layers.pop(), "c": getattr(library.nn, kind)().extend(layers)}
        exec(edit, scope)
        c = scope["c"]
        return type(c).__name__, len(c), list(c.state_dict()), [layer.in_features for layer in c]

    in_both(run)


def test_sequential_runs_named_layers_in_order():
    net = nn.Sequential(OrderedDict(cut=nn.ReLU(), squash=nn.Sigmoid()))
    assert net(fl.tensor(-3.0)).item() == 0.5
    assert net.squash is net[1] is net[1:].squash


def test_appending_to_a_slice_overwrites_nothing():
    part = nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.Sigmoid())
    assert [type(layer) for layer in part] == [nn.Tanh, nn.Sigmoid]


def test_dictionaries_and_parameter_lists_match_pytorchs():
    def run(library):
        nn, net = library.nn, library.nn.Module()
        net.heads = nn.ModuleDict({"b": nn.Linear(1, 1), "a": nn.Linear(1, 1)})
        net.heads.update([("c", nn.Linear(1, 1))])
        net.heads.pop("a")
        net.listed = nn.ParameterList([library.ones(1), nn.Parameter(library.ones(2))]).append(
            library.ones(3)
        )
        net.named = nn.ParameterDict({"z": library.ones(1), "y": library.ones(2)})
        net.named["x"] = library.ones(3)
        del net.named["z"]
        sizes = [tuple(p.shape) for p in (*net.listed[1:], net.named["y"], net.named.x)]
        return [name for name, _ in net.named_parameters()], sizes, "b" in net.heads, "a" in net.heads

    in_both(run)


def test_mistakes_raise_and_change_nothing():
    layers = nn.ModuleList([nn.ReLU(), nn.Tanh()])
    with pytest.raises(IndexError, match="index 2"):
        layers[2]
    with pytest.raises(TypeError, match="Module"):
        layers.insert(0, "layer")
    with pytest.raises(TypeError, match="list"):
        nn.Sequential([nn.ReLU()])
    with pytest.raises(KeyError, match="keys"):
        nn.ModuleDict({"keys": nn.ReLU()})
    assert [type(layer) for layer in layers] == [nn.ReLU, nn.Tanh]
