import copy
import pickle

import pytest
import torch

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from support.twins import assert_same_state, in_both, twins


def network(library):
    """Has members of each kind, a tied weight and a module that is used twice."""
    nn = library.nn
    net = nn.Module()
    net.body = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU())
    net.scale = nn.Parameter(library.ones(1))
    net.register_buffer("count", library.zeros(2, dtype=library.int64))
    net.register_buffer("scratch", library.zeros(2), persistent=False)
    net.register_parameter("absent", None)
    net.head = nn.Linear(3, 3, bias=False)
    net.head.weight = net.body[0].weight
    net.again = net.body
    net.add_module("nothing", None)
    return net


def names(net):
    listings = (net.named_parameters(), net.named_buffers(), net.named_children(), net.named_modules())
    return [[name for name, _ in listing] for listing in listings], list(net.state_dict())


def values(net):
    return {key: value.tolist() for key, value in net.state_dict().items()}


@pytest.mark.parametrize(
    "question",
    [
        names,
        repr,
        lambda net: [name for name, _ in net.named_parameters("top", remove_duplicate=False)],
        lambda net: [name for name, _ in net.named_buffers(recurse=False)],
        lambda net: list(net.state_dict(prefix="top.")),
        lambda net: [value.requires_grad for value in net.state_dict(keep_vars=True).values()],
        lambda net: [value.requires_grad for value in net.state_dict().values()],
        lambda net: [module.training for module in net.eval().get_submodule("body.1").train().modules()],
        lambda net: [module.training for module in net.eval().modules()],
        lambda net: [p.requires_grad for p in net.requires_grad_(False).parameters()],
    ],
)
def test_traversal_matches_pytorchs(question):
    in_both(lambda library: question(network(library)))


def test_apply_visits_children_first():
    def visits(library):
        seen = []
        network(library).apply(lambda module: seen.append(type(module).__name__))
        return seen

    in_both(visits)


def test_members_can_be_replaced_and_deleted():
    def edited(library):
        net = network(library)
        net.absent = library.nn.Parameter(library.ones(2))
        net.scale = None
        net.count = library.ones(3)
        net.scratch = library.nn.Parameter(library.ones(1))
        net.plain = library.ones(1)
        net.head = library.nn.ReLU()
        del net.again, net.body[0].bias
        return names(net), net.state_dict()["count"].tolist(), hasattr(net, "again")

    in_both(edited)


def test_editing_the_tables_of_members_changes_the_attributes():
    def edited(library):
        net = network(library)
        for name in net.body._modules:
            net.body._modules[name] = library.nn.Tanh()
        net._modules["head"] = library.nn.ReLU()
        net._buffers["count"] = library.ones(1)
        del net._parameters["scale"]
        return names(net), repr(net.head), net.count.tolist(), hasattr(net, "scale")

    in_both(edited)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("net.scale = library.ones(1)", TypeError),
        ("net.body = 3", TypeError),
        ("net.count = 3", TypeError),
        ("net.register_buffer('a.b', None)", KeyError),
        ("net.register_buffer('scale', None)", KeyError),
        ("net.register_parameter('p', library.ones(1))", TypeError),
        ("net.add_module('m', len)", TypeError),
        ("net.missing", AttributeError),
        ("net.get_submodule('scale')", AttributeError),
        ("net.train('yes')", ValueError),
        ("net.to(library.int64)", TypeError),
        ("net(1)", NotImplementedError),
        ("object.__new__(library.nn.Module).child = net", AttributeError),
    ],
)
@pytest.mark.parametrize("library", [fl, torch], ids=["fuselet", "reference"])
def test_mistakes_raise_as_in_pytorch_and_change_nothing(library, source, error):
    net = network(library)
    before = names(net)
    with pytest.raises(error):
        exec(source)
    assert names(net) == before


def test_conversion_keeps_parameters_ties_gradients_and_integers(device):
    net = network(fl)
    weight = net.head.weight
    net.head(fl.ones(2, 3)).sum().backward()
    before = values(net)
    assert net.to(device, fl.float64) is net
    assert net.body[0].weight is net.head.weight is weight
    assert weight.is_leaf and weight.requires_grad
    for tensor in (weight, weight.grad, net.scratch, net.body[1].running_var):
        assert (tensor.device.type, tensor.dtype) == (device, fl.float64)
    assert (net.count.device.type, net.count.dtype) == (device, fl.int64)
    assert values(net.float().cpu()) == before
    assert net.to(fl.zeros(1).bfloat16()).scale.dtype == fl.bfloat16


def test_zero_grad_drops_or_zeroes():
    layer = nn.Linear(2, 1)
    net = nn.Sequential(network(fl), nn.Sequential(layer))
    layer(fl.ones(2)).backward()
    net.zero_grad(set_to_none=False)
    assert layer.weight.grad.tolist() == [[0, 0]]
    net.zero_grad()
    assert layer.weight.grad is None


def test_a_state_dict_follows_the_module_and_a_deep_copy_does_not():
    layer = nn.BatchNorm1d(1)
    live, frozen = layer.state_dict(), copy.deepcopy(layer.state_dict())
    nn.init.constant_(layer.weight, 3)
    assert (live["weight"].item(), frozen["weight"].item()) == (3, 1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_equal_tied_and_independent(duplicate, device):
    net = network(fl).to(device, fl.bfloat16)
    net.scale.requires_grad = False
    other = duplicate(net)
    assert values(other) == values(net)
    assert other.head.weight is other.body[0].weight is dict(other.named_parameters())["body.0.weight"]
    assert (type(other.scale), other.scale.requires_grad) == (nn.Parameter, False)
    assert (other.scale.device, other.scale.dtype) == (net.scale.device, fl.bfloat16)
    other.scale.zero_()
    assert net.scale.item() == 1


def test_loading_gives_pytorchs_state(device):
    assert_same_state(*twins(network, device), tolerance=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("head.weight"), "Missing.*head.weight"),
        (lambda state: state.update(extra=fl.ones(1)), "Unexpected.*extra"),
        (lambda state: state.update({"again.1.bias": fl.ones(1)}), r"again.1.bias: \(1,\).*\(3,\)"),
        (lambda state: state.update({"again.1.bias": torch.ones(3)}), "torch.Tensor"),
    ],
)
def test_a_refused_load_changes_nothing(change, message):
    net = network(fl)
    before = values(net)
    state = {key: value + 1 for key, value in net.state_dict().items()}
    change(state)
    with pytest.raises(RuntimeError, match=message):
        net.load_state_dict(state)
    assert values(net) == before


def test_a_lenient_load_reports_keys_and_converts():
    layer = nn.BatchNorm1d(1)
    keys = layer.load_state_dict({"bias": fl.tensor([2.0], dtype=fl.float64), "other": 1}, strict=False)
    assert keys == (["weight", "running_mean", "running_var"], ["other"])
    assert (layer.bias.item(), layer.bias.dtype) == (2, fl.float32)


def test_loading_can_swap_a_modules_own_tensors():
    layer = nn.BatchNorm1d(1)
    layer.load_state_dict({"weight": layer.bias, "bias": layer.weight}, strict=False)
    assert (layer.weight.item(), layer.bias.item()) == (0, 1)


def test_loaded_weights_outlive_a_failed_step():
    layer = nn.Linear(1, 2, bias=False)
    layer.load_state_dict({"weight": fl.tensor([[1.0], [2.0]]) * 2})
    with pytest.raises(IndexError):
        F.cross_entropy(layer(fl.ones(1, 1)), fl.tensor([1]) + 5).item()
    assert layer.weight.tolist() == [[2], [4]]


def test_extra_state_travels_with_the_tensors():
    class Named(nn.Module):
        name = None

        def get_extra_state(self):
            return self.name

        def set_extra_state(self, state):
            self.name = state

    net = nn.Sequential(Named())
    net.load_state_dict({"0._extra_state": "digits"})
    assert net.state_dict() == {"0._extra_state": "digits"}


def test_a_submodule_is_replaced_by_its_path():
    net = nn.Sequential(nn.Sequential(nn.ReLU(), nn.Identity()))
    net.set_submodule("0.0", nn.Tanh())
    assert [type(layer) for layer in net[0]] == [nn.Tanh, nn.Identity]
