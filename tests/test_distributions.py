"""Distributions and the other random draws: formulas beside PyTorch's, and samples beside their moments."""

import math

import pytest
import torch

import fuselet as fl
import fuselet.nn.functional as F
from fuselet.distributions import Bernoulli, Categorical, Independent, Normal, kl_divergence
from support.compare import assert_close

pytestmark = pytest.mark.large

PARAMETERS = [[0.3, -1.2, 2.0], [0.0, 0.7, -0.4]]


def formulas(library, source, value, device):
    a = library.tensor(PARAMETERS, dtype=library.float64, device=device, requires_grad=True)
    p, q = (eval(source, vars(library.distributions), {"a": x}) for x in (a, a.flip(-1) * 2))
    value = library.tensor(value, dtype=library.float64, device=device)
    results = [p.log_prob(value), p.entropy(), library.distributions.kl_divergence(p, q)]
    if "Categorical" not in source:
        results += [p.mean, p.stddev]
    results += library.autograd.grad(sum(x.square().sum() for x in results), a)
    draw = p.sample((4, 5))
    return results, (p.batch_shape, p.event_shape, draw.shape, draw.is_floating_point(), draw.requires_grad)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("Normal(a, a[0].exp())", [0.5, -1, 3]),
        ("Independent(Normal(a, 2), 1)", [0.5, -1, 3]),
        ("Laplace(a, a[0].exp())", [0.5, -1, 3]),
        ("Uniform(-a.square().sum(), a.abs().sum())", 0.5),
        ("Bernoulli(logits=a + 0.1)", [1, 0, 1]),
        ("Independent(Bernoulli(a.sigmoid() * 0.9), 1)", [[[1, 0, 1]]] * 4),
        ("Categorical(logits=a)", [[2], [0], [1]]),
        ("Categorical(a.exp())", 1),
    ],
)
def test_formulas_and_gradients_are_pytorchs(source, value, device):
    (ours, our_form), (theirs, their_form) = (
        formulas(fl, source, value, device),
        formulas(torch, source, value, "cpu"),
    )
    assert our_form == their_form
    for number, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        assert_close(actual, expected, 1e-9, f"result {number}")


def test_classes_without_probability_cost_nothing_or_everything():
    logits = fl.tensor([0, 0, -math.inf], requires_grad=True)
    masked, even = Categorical(logits=logits), Categorical(fl.ones(3))
    (masked.entropy() + kl_divergence(masked, masked)).backward()
    assert (masked.entropy().item(), logits.grad.tolist()) == (
        pytest.approx(math.log(2)),
        pytest.approx([0] * 3, abs=1e-6),
    )
    assert kl_divergence(masked, even).item() == pytest.approx(math.log(1.5))
    assert kl_divergence(even, Categorical(fl.tensor([1.0, 1, 0]))).item() == math.inf
    assert kl_divergence(Bernoulli(fl.tensor([0.0, 0.5])), Bernoulli(0.0)).tolist() == [0, math.inf]


@pytest.mark.parametrize(
    ("source", "mean", "variance"),
    [
        ("Normal(p, 2 * p).sample([n])", [0.25, 0.75], [0.25, 2.25]),
        ("fl.normal(p.expand(n, 2), 2 * p)", [0.25, 0.75], [0.25, 2.25]),
        ("fl.normal(1, 0.5, (n, 1), device=p.device)", [1], [0.25]),
        ("fl.distributions.Uniform(p, 2).sample([n])", [1.125, 1.375], [1.75**2 / 12, 1.25**2 / 12]),
        ("fl.distributions.Laplace(p, p).sample([n])", [0.25, 0.75], [0.125, 1.125]),
        ("Bernoulli(p).sample([n])", [0.25, 0.75], [0.1875] * 2),
        ("Categorical(fl.stack([p, 1 - p])).sample([n])", [0.75, 0.25], [0.1875] * 2),
        ("F.gumbel_softmax(p.log().expand(n, 2), 0.5, hard=True)", [0.25, 0.75], [0.1875] * 2),
        ("p.new_empty(n, 1).exponential_(2)", [0.5], [0.25]),
        ("p.new_empty(n, 1).random_(3)", [1], [2 / 3]),
        ("fl.randint_like(p.new_empty(n, 1), 2, 4)", [2.5], [0.25]),
    ],
)
def test_samples_have_their_moments(source, mean, variance, device):
    draws = eval(source, globals(), {"p": fl.tensor([0.25, 0.75], device=device), "n": 40_000}).float()
    assert draws.mean(0).tolist() == pytest.approx(mean, abs=0.03)
    assert draws.var(0).tolist() == pytest.approx(variance, rel=0.06)


def test_gradients_pass_through_reparametrized_samples():
    loc, scale = fl.ones(3, requires_grad=True), fl.tensor(2.0, requires_grad=True)
    draw = Normal(loc, scale).rsample([4])
    draw.sum().backward()
    assert (loc.grad.tolist(), scale.grad.item()) == (
        [4] * 3,
        pytest.approx((draw - 1).sum().item() / 2, abs=1e-5),
    )
    assert Normal(loc, scale).cdf(fl.tensor(3.0)).tolist() == pytest.approx([0.8413447] * 3)
    slopes = []
    for hard in (False, True):
        fl.manual_seed(0)
        slopes += fl.autograd.grad(F.gumbel_softmax(loc, hard=hard)[0], loc)
    assert_close(*slopes)


@pytest.mark.parametrize(
    ("call", "error", "mention"),
    [
        (lambda: Normal(0, -1, validate_args=True), ValueError, "scale"),
        (lambda: Bernoulli(1.5, validate_args=True), ValueError, r"\[0, 1\]"),
        (lambda: Categorical(fl.tensor([2.0, -1]), validate_args=True), ValueError, "negative"),
        (lambda: Categorical(), ValueError, "either probs or logits"),
        (lambda: Bernoulli(0.5).rsample(), NotImplementedError, "Bernoulli"),
        (lambda: Independent(Normal(0, 1), 1), ValueError, "1 axes"),
        (lambda: kl_divergence(Normal(0, 1), Bernoulli(0.5)), NotImplementedError, "Normal and Bernoulli"),
        (lambda: fl.normal(0.0, 1.0), TypeError, "size"),
        (lambda: fl.normal(0.0, -1.0, [2]), RuntimeError, "-1"),
    ],
)
def test_a_bad_call_names_its_cause(call, error, mention):
    with pytest.raises(error, match=mention):
        call()
