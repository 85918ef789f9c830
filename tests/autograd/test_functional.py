import pytest
import torch

import fuselet as fl
from fuselet.autograd import functional
from support.compare import assert_close, to_fuselet

CALLS = [
    "jacobian(lambda a: a.tanh() @ b, a)",
    "jacobian(lambda a, b: ((a @ b).exp(), b.sum(), a.detach()), (a, b))",
    "hessian(lambda b: (a @ b).logsumexp(0), b)",
    "hessian(lambda a, b: (a.sin() @ b).sum(), (a, b))",
    "hessian(lambda b: b.sum(), b)",
    "vjp(lambda a, b: (a @ b).sin(), (a, b), a[:, 0])",
    "vjp(lambda b: b.prod(), b)",
    "jvp(lambda a, b: ((a @ b).sin(), a.softmax(1)), (a, b), (a.cos(), b.cos()))",
    "hvp(lambda b: (a @ b).exp().sum(), b, b.cos())",
    "vhp(lambda a, b: (a @ b).norm(), (a, b), (a, b))",
    "lib.autograd.grad(jacobian(lambda x: x.sin() * b, b.requires_grad_(), True).square().sum(), b)",
    "lib.autograd.grad(hessian(lambda x: x.exp().prod(), b.requires_grad_(), True).sum(), b)",
]


def assert_same_nest(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_nest(*pair)
    else:
        assert actual.requires_grad == expected.requires_grad
        assert_close(actual, expected, 1e-10)


@pytest.mark.large
@pytest.mark.parametrize("call", CALLS)
def test_results_match_pytorchs(call, device):
    a, b = torch.randn(2, 3).double(), torch.randn(3).double()
    actual = eval(
        call, vars(functional) | {"lib": fl, "a": to_fuselet(a, device), "b": to_fuselet(b, device)}
    )
    assert_same_nest(actual, eval(call, vars(torch.autograd.functional) | {"lib": torch, "a": a, "b": b}))


def test_it_works_without_gradient_mode_and_leaves_grad_alone():
    weight = fl.tensor([2.0, 3.0], requires_grad=True)
    with fl.no_grad():
        assert functional.hessian(lambda x: (weight * x**2).sum(), fl.ones(2)).tolist() == [[4, 0], [0, 6]]
    assert weight.grad is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("hessian(fl.exp, x)", RuntimeError, "one number"),
        ("jacobian(fl.exp, [x])", TypeError, "list"),
        ("jacobian(fl.detach, x, strict=True)", RuntimeError, "does not depend"),
        ("vjp(fl.exp, x)", RuntimeError, r"\(2,\)"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        eval(call, vars(functional) | {"fl": fl, "x": fl.ones(2)})
