"""How autograd behaves. Each scenario returns what it saw, which must be what PyTorch sees."""

import gc
import weakref

import numpy as np
import pytest
import torch

import fuselet as fl

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def observed(value):
    if isinstance(value, tuple | list):
        return [observed(part) for part in value]
    return value.tolist() if hasattr(value, "tolist") else value


@scenario
def gradients_accumulate_until_cleared(lib, x):
    (x * 2).sum().backward()
    first = x.grad.clone()
    (x * x).sum().backward()
    second = x.grad.clone()
    x.grad.zero_()
    x.sum().backward()
    third = x.grad
    x.grad = None
    (x * 5).sum().backward()
    return first, second, third, x.grad


@scenario
def a_held_gradient_sees_later_accumulation(lib, x):
    x.sum().backward()
    held = x.grad
    x.sum().backward()
    return held, held is x.grad


@scenario
def gradients_do_not_alias_each_other(lib, x):
    y = x.detach().clone().requires_grad_()
    cotangent = lib.ones_like(x)
    (x + y).backward(cotangent)
    x.grad.mul_(3)
    return x.grad, y.grad, cotangent


@scenario
def a_retained_graph_runs_again(lib, x):
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    return x.grad


@scenario
def grad_leaves_dot_grad_alone(lib, x):
    unused = lib.ones_like(x).requires_grad_()
    middle = x * 3
    grads = lib.autograd.grad((middle * middle).sum(), [x, middle, unused], allow_unused=True)
    return grads, x.grad


@scenario
def third_derivatives(lib, x):
    y = x**4
    for _ in range(3):
        (y,) = lib.autograd.grad(y.sum(), x, create_graph=True)
    return y


@scenario
def a_gradient_penalty_reaches_the_weights(lib, x):
    weight = (x.detach() + 1).requires_grad_()
    (slope,) = lib.autograd.grad((weight * x * x).sum(), x, create_graph=True)
    slope.square().sum().backward()
    return weight.grad, x.grad


@scenario
def hooks_see_the_whole_gradient_and_may_replace_it(lib, x):
    seen = []
    y = x * 2
    y.register_hook(lambda grad: seen.append(grad.tolist()))
    y.register_hook(lambda grad: grad * 10)
    x.register_hook(lambda grad: grad + 1)
    x.register_hook(lambda grad: grad * 0).remove()
    (y * y + y).sum().backward()
    return seen, x.grad


@scenario
def a_hook_stays_with_the_value_before_a_write(lib, x):
    seen = []
    y = x * 2
    y.register_hook(lambda grad: seen.append(grad.tolist()))
    y.mul_(3)
    y.sum().backward()
    return seen, x.grad


@scenario
def retain_grad_keeps_an_inner_gradient(lib, x):
    y = x * 2
    y.retain_grad()
    (y * y).sum().backward()
    return y.grad, x.grad


@scenario
def flags_follow_the_mode(lib, x):
    with lib.no_grad():
        frozen = x * 2
        with lib.enable_grad():
            inner = x * 2
    results = [x, x * 2, x[0], x.detach(), frozen, inner, x > 0, x.long(), x.double(), x.to(x.dtype)]
    return [(y.requires_grad, y.is_leaf, y.grad_fn is None) for y in results]


@scenario
def a_leaf_is_updated_under_no_grad(lib, x):
    for _ in range(2):
        (x * x).sum().backward()
        with lib.no_grad():
            x -= 0.25 * x.grad
            x[0] += 1
        x.grad = None
    return x, x.is_leaf, x.requires_grad


@scenario
def data_and_detach_share_the_values(lib, x):
    detached, row = x.detach(), x[1]
    x.data.mul_(2)
    detached[1, 0] = 9
    shared = observed([x, detached, row])
    x.data = lib.zeros_like(x)
    return shared, x, detached, x.requires_grad


@scenario
def a_write_through_a_view_gives_the_base_a_history(lib, x):
    base = lib.zeros_like(x)
    other_view = base[:, 1]
    base[0].add_(x[1] * 3)
    flags = base.requires_grad, other_view.requires_grad
    (other_view.sum() + 2 * base.sum()).backward()
    return flags, x.grad


@scenario
def an_overwritten_element_passes_no_gradient(lib, x):
    y = x * 2
    y[0, 1:] = 0
    y.t()[0] *= 5
    y.sum().backward()
    return x.grad


@scenario
def detach_in_place_cuts_the_history(lib, x):
    y = x * 2
    y.detach_()
    (y * x).sum().backward()
    return x.grad, y.requires_grad


@scenario
def a_frozen_leaf_gets_no_gradient(lib, x):
    y = x.detach().clone().requires_grad_()
    x.requires_grad = False
    (x * y).sum().backward()
    return x.grad, y.grad


@scenario
def a_gradient_has_its_leafs_type_and_device(lib, x):
    (x.cpu().double() * 2).sum().backward()
    return x.grad, x.grad.dtype == x.dtype, x.grad.device == x.device


@scenario
def a_long_chain_needs_no_deep_stack(lib, x):
    y = x.cpu()
    for _ in range(20_000):
        y = y + 1
    y.sum().backward()
    return y, x.grad


@pytest.mark.parametrize("function", SCENARIOS, ids=lambda function: function.__name__)
def test_as_in_pytorch(function, device):
    values = [[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]]
    expected = function(torch, torch.tensor(values, requires_grad=True))
    actual = function(fl, fl.tensor(values, device=device, requires_grad=True))
    assert observed(actual) == observed(expected)


def test_a_spent_graph_refuses_a_second_pass():
    x = fl.ones(3, requires_grad=True)
    loss = x.exp().sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    np.testing.assert_allclose(x.grad.numpy(), np.e, rtol=1e-6)


def test_the_tape_keeps_the_value_from_before_a_write(device):
    x = fl.tensor([1.0, 2.0], device=device, requires_grad=True)
    y = x * 1
    loss = (y * y).sum()
    y.zero_()
    x.data.add_(100)
    loss.backward()
    assert x.grad.tolist() == [2, 4]


def test_an_error_in_a_hook_reaches_the_caller():
    x = fl.ones(3, requires_grad=True)
    handle = x.register_hook(lambda grad: {}["missing"])
    with pytest.raises(KeyError, match="missing"):
        (x * 2).sum().backward()
    handle.remove()
    (x * 2).sum().backward()
    assert fl.is_grad_enabled()
    assert x.grad.tolist() == [2, 2, 2]


def test_a_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        before = fl._core.statistics()["bytes_in_use"]
        x = fl.randn(100_000, requires_grad=True)
        y = x.exp()
        y.retain_grad()
        y.tanh().sum().backward(retain_graph=True)
        fl.synchronize()
        alive = weakref.ref(x)
        del x, y
        assert alive() is None
        assert fl._core.statistics()["bytes_in_use"] <= before
    finally:
        gc.enable()


def test_backward_with_inputs_fills_only_their_gradients(device):
    a, b = (fl.full((2,), value, device=device, requires_grad=True) for value in (2.0, 3.0))
    for inputs in (a, iter([a, a])):
        (a * b).sum().backward(inputs=inputs)
    assert a.grad.tolist() == [6.0, 6.0]
    assert b.grad is None


def test_a_view_keeps_its_history_when_an_alias_starts_to_require_gradients(device):
    x = fl.ones(4, device=device, requires_grad=True)
    view = (x * 2).view(2, 2)
    total = (view * view).sum()
    view.detach().requires_grad_()
    assert fl.autograd.grad(total, view)[0].tolist() == [[4.0, 4.0]] * 2


def test_a_freed_branch_that_is_not_needed_is_no_obstacle(device):
    a, b = (fl.full((1,), 2.0, device=device, requires_grad=True) for _ in range(2))
    square = b * b
    square.sum().backward()
    assert fl.autograd.grad((a * square).sum(), a)[0].item() == 4
    with pytest.raises(RuntimeError, match="retain_graph"):
        fl.autograd.grad((a * square).sum(), b)


def test_a_view_made_without_gradients_cannot_take_a_tracked_write():
    weight = fl.ones(2, requires_grad=True)
    base = weight * 2
    with fl.no_grad():
        view = base[:1]
    with pytest.raises(RuntimeError, match="made under no_grad"):
        view.mul_(weight[:1])


def test_a_function_must_not_return_a_smaller_gradient():
    class Careless(fl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad.sum()

    with pytest.raises(RuntimeError, match=r"gradient of shape \(\) for a tensor of shape \(3,\)"):
        Careless.apply(fl.ones(3, requires_grad=True)).sum().backward()
