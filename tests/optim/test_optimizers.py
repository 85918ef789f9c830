import copy
import io

import pytest
import torch

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn, optim
from support.compare import assert_close, to_fuselet
from support.twins import assert_same_state, twins

OPTIMIZERS = [
    "SGD(params, 0.1)",
    "SGD(params, 0.1, weight_decay=0.1, maximize=True)",
    "SGD(params, 0.1, 0.9)",
    "SGD(params, 0.1, 0.9, 0.3, 0.01)",
    "SGD(params, 0.1, 0.8, nesterov=True)",
    "Adam(params)",
    "Adam(params, 0.1, (0.5, 0.6), 0.01, 0.1, True)",
    "Adam(params, 0.1, maximize=True, foreach=False)",
    "AdamW(params, 0.1)",
    "AdamW(params, 0.1, weight_decay=0.5, amsgrad=True)",
    *(
        pytest.param(source, marks=pytest.mark.large)
        for source in (
            "Adagrad(params)",
            "Adagrad(params, 0.1, 0.2, 0.1, 0.5, 0.01, maximize=True)",
            "Adadelta(params)",
            "Adadelta(params, 0.5, 0.8, 0.01, 0.1, maximize=True)",
            "Adadelta(params, weight_decay=0.1)",
            "RMSprop(params, 0.01, 0.9, 0.01, 0.1, 0.8, True)",
            "RMSprop(params)",
            "RMSprop(params, momentum=0.5, maximize=True)",
            "RMSprop(params, centered=True)",
            "Adamax(params)",
            "Adamax(params, 0.1, (0.5, 0.6), 0.01, 0.1, maximize=True)",
            "RAdam(params, 0.1, (0.5, 0.9), 0.01, 0.1)",
            "RAdam(params, 0.1, weight_decay=0.2, decoupled_weight_decay=True)",
            "NAdam(params)",
            "NAdam(params, 0.1, (0.5, 0.6), 0.01, 0.1, 0.3, True)",
        )
    ),
]


def two_layers(library):
    return library.nn.Sequential(library.nn.Linear(3, 4), library.nn.Linear(4, 2))


def build(source, library, net):
    params = [{"params": net[0].parameters()}, {"params": net[1].parameters(), "lr": 0.05}]
    return eval(source, vars(library.optim), {"params": params})


def step(library, net, optimizer, number):
    """The rate changes, and the first bias misses steps, the very first among them."""
    optimizer.zero_grad()
    x = library.arange(6.0, device=net[0].bias.device).reshape(2, 3) + number
    net(x.sin()).square().mean().backward()
    if number in (0, 2):
        net[0].bias.grad = None
    optimizer.step()
    optimizer.param_groups[0]["lr"] *= 0.9


@pytest.mark.parametrize("source", OPTIMIZERS)
def test_steps_match_pytorchs(source, device):
    ours, theirs = twins(two_layers, device)
    optimizer, reference = build(source, fl, ours), build(source, torch, theirs)
    for number in range(9 if "RAdam" in source else 5):  # RAdam adapts from its sixth step on.
        step(fl, ours, optimizer, number)
        step(torch, theirs, reference, number)
    assert_same_state(ours, theirs)
    state, expected = optimizer.state_dict()["state"], reference.state_dict()["state"]
    assert state.keys() == expected.keys()
    for position, entries in expected.items():
        for name, value in entries.items():
            assert_close(fl.as_tensor(state[position][name]), value, label=name)


@pytest.mark.parametrize("source", OPTIMIZERS[3::3])
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(source, device):
    unbroken, resumed = (two_layers(fl).to(device) for _ in range(2))
    first, second, file = build(source, fl, unbroken), build(source, fl, resumed), io.BytesIO()
    for number in range(6):
        if number == 3:
            fl.save([unbroken.state_dict(), first.state_dict()], file)
        step(fl, unbroken, first, number)
    for target, state in zip((resumed, second), fl.load(io.BytesIO(file.getvalue())), strict=True):
        target.load_state_dict(state)
    for number in range(3, 6):
        step(fl, resumed, second, number)
    assert_same_state(resumed, unbroken, tolerance=0)


@pytest.mark.parametrize("source", OPTIMIZERS[3::3])
def test_a_run_continues_from_pytorchs_state(source):
    ours, theirs = twins(two_layers)
    optimizer, reference = build(source, fl, ours), build(source, torch, theirs)
    step(torch, theirs, reference, 1)
    saved = reference.state_dict()
    state = {
        i: {k: to_fuselet(v, "cpu") for k, v in entries.items()} for i, entries in saved["state"].items()
    }
    optimizer.load_state_dict(saved | {"state": state})
    ours.load_state_dict({key: to_fuselet(value, "cpu") for key, value in theirs.state_dict().items()})
    step(fl, ours, optimizer, 3)
    step(torch, theirs, reference, 3)
    assert_same_state(ours, theirs)


def test_a_net_and_its_optimizer_can_be_copied_together():
    net = two_layers(fl)
    optimizer = optim.Adam(net.parameters(), 0.1)
    step(fl, net, optimizer, 1)
    other = copy.deepcopy((net, optimizer))
    step(fl, net, optimizer, 3)
    step(fl, *other, 3)
    assert_same_state(other[0], net, tolerance=0)


def test_loaded_state_is_a_copy():
    nets = two_layers(fl), two_layers(fl)
    first, second = (optim.Adam(net.parameters()) for net in nets)
    step(fl, nets[0], first, 1)
    second.load_state_dict(first.state_dict())
    before = first.state[nets[0][1].bias]["exp_avg"].tolist()
    step(fl, nets[1], second, 3)
    assert first.state[nets[0][1].bias]["exp_avg"].tolist() == before
    assert first.state[nets[0][1].bias]["step"] == 1


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("optim.Adam(nn.Linear(2, 1, bias=False).parameters(), 9)", r"\[1\].*\[2\]"),
        ("optim.Adam(nn.Linear(3, 1).parameters(), 9)", r"\(1, 2\).*\(1, 3\)"),
        ("optim.SGD(nn.Linear(2, 1).parameters(), 9)", "betas"),
    ],
)
def test_state_that_does_not_fit_changes_nothing(other, message):
    optimizer, other = optim.Adam(nn.Linear(2, 1).parameters()), eval(other)
    for param in other.param_groups[0]["params"]:
        param.grad = fl.ones_like(param)
    other.step()
    before = optimizer.state_dict()
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(other.state_dict())
    assert optimizer.state_dict() == before


@pytest.mark.parametrize("good_steps", [0, 2])
def test_a_failed_step_and_those_queued_behind_it_are_not_counted(good_steps, device):
    layer = nn.Linear(1, 2, device=device)
    optimizer = optim.Adam(layer.parameters())
    with pytest.raises(IndexError):
        for label in [1] * good_steps + [5, 1, 1]:
            labels = fl.tensor([label], device=device) + 0  # Computed, so that it is checked in the plan.
            F.cross_entropy(layer(fl.ones(1, 1, device=device)), labels).backward()
            optimizer.step()
        fl.synchronize()
    assert optimizer.state[layer.bias]["step"] == good_steps


def test_a_closure_runs_with_gradients_and_its_loss_is_returned():
    x = fl.tensor(3.0, requires_grad=True)

    def closure():
        loss = x * x
        loss.backward()
        return loss

    with fl.no_grad():
        assert optim.SGD([x], 0.25).step(closure).item() == 9
    assert x.item() == 1.5


def test_a_users_optimizer_also_evaluates_each_step():
    class SignDescent(optim.Optimizer):
        @fl.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    param -= group["lr"] * param.grad.sign()

    x = fl.tensor([3.0, -3.0], requires_grad=True)
    optimizer = SignDescent([("x", x)], {"lr": 0.5})
    x.square().sum().backward()
    optimizer.step()
    assert fl.statistics()["pending_nodes"] == 0
    assert x.tolist() == [2.5, -2.5]
    assert optimizer.param_groups[0]["param_names"] == ["x"]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("SGD([])", ValueError, "empty"),
        ("SGD(x)", TypeError, "one tensor"),
        ("SGD({x})", TypeError, "set"),
        ("SGD([x, x])", ValueError, "twice"),
        ("SGD([x * 2])", ValueError, "computed"),
        ("SGD([1.0])", TypeError, "1.0"),
        ("SGD([{'params': x, 'lr': -1}])", ValueError, "lr"),
        ("SGD([x], nesterov=True)", ValueError, "momentum"),
        ("Adam([x], betas=(0.9, 1.0))", ValueError, "betas"),
        ("Adam([x], eps=float('nan'))", ValueError, "eps"),
        ("Adam([x], differentiable=True)", TypeError, "differentiable"),
    ],
)
def test_bad_arguments_are_named(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, vars(optim), {"x": fl.ones(1, requires_grad=True)})
