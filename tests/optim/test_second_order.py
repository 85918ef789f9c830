import io
import math

import pytest
import torch

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn, optim
from fuselet.optim.line_search import Trial, strong_wolfe
from support.compare import assert_close
from support.twins import assert_same_state, twins

WOLFE = "LBFGS(params, line_search_fn='strong_wolfe')"
SEARCHING = [WOLFE, "Newton(params)", "Newton(params, method='cg')"]


def stepper(library, source, params, objective):
    optimizer, losses = eval(source, vars(library.optim), {"params": params}), []

    def closure():
        optimizer.zero_grad()
        loss = objective()
        if not getattr(optimizer, "calls_backward", False):
            loss.backward()
        losses.append(loss.item())
        return loss

    return optimizer, lambda: optimizer.step(closure).item(), losses


def small_net(library):
    return library.nn.Sequential(library.nn.Linear(2, 5), library.nn.Tanh(), library.nn.Linear(5, 1)).double()


def fitting(library, source, net):
    x = library.arange(24, dtype=library.float64, device=net[0].bias.device).reshape(12, 2).sin()
    return stepper(library, source, net.parameters(), lambda: (net(x) - x.prod(1, True)).square().mean())


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@pytest.mark.large
@pytest.mark.parametrize(
    "source",
    [
        "LBFGS(params, 0.3, 5)",
        "LBFGS(params, 0.5, 10, 4, history_size=3)",
        "LBFGS(params, 1, 10, line_search_fn='strong_wolfe')",
        "LBFGS(params, 20, 5, 50, line_search_fn='strong_wolfe')",
        "LBFGS(params, 0.001, 4, 50, line_search_fn='strong_wolfe')",
    ],
)
def test_lbfgs_tries_the_same_points_as_pytorchs(source, device):
    nets = twins(small_net, device)
    (optimizer, step, losses), (reference, their_step, expected) = map(
        fitting, (fl, torch), [source] * 2, nets
    )
    assert [step() for _ in range(3)] == pytest.approx([their_step() for _ in range(3)])
    assert losses == pytest.approx(expected)
    assert_same_state(*nets)
    state, their_state = optimizer.state_dict()["state"][0], reference.state_dict()["state"][0]
    assert all(state[count] == their_state[count] for count in ("n_iter", "func_evals"))


@pytest.mark.large
@pytest.mark.parametrize("source", SEARCHING)
def test_the_rosenbrock_valley_is_descended_without_a_rise(source, device):
    x = fl.tensor([-1.2, 1.0, 0.5], dtype=fl.float64, device=device, requires_grad=True)
    _, step, _ = stepper(fl, source, [x], lambda: rosenbrock(x))
    losses = [step() for _ in range(40)]
    assert losses == sorted(losses, reverse=True)
    assert_close(x, [1] * 3, 1e-4)


def test_one_newton_step_solves_least_squares_and_skips_frozen_parameters():
    net, x, y = nn.Linear(4, 1).double(), fl.randn(20, 4).double(), fl.randn(20, 1).double()
    net.bias.requires_grad, bias = False, net.bias.item()
    stepper(fl, "Newton(params)", net.parameters(), lambda: F.mse_loss(net(x), y))[1]()
    solution = torch.linalg.lstsq(torch.tensor(x.numpy()), torch.tensor(y.numpy()) - bias).solution
    assert_close(net.weight, solution.T, 1e-10)
    assert net.bias.item() == bias


@pytest.mark.parametrize("source", SEARCHING)
@pytest.mark.parametrize(
    ("objective", "start", "least"),
    [
        ("x[0] ** 2 - x[1] ** 2 + x[1] ** 4", [1.0, 0.01], -0.25),  # Beside a saddle.
        ("(x - 1).relu().sum()", [3.0, 2.0], 0),  # No curvature, then a plateau.
        ("x.abs().sum()", [3.0, -3.0], 0),  # The slope never flattens.
        ("(100 * x - x.log()).sum()", [0.5, 0.5], 2 + 2 * math.log(100)),  # A full step gives NaN.
        ("(x * 1e-3).sum() + 1e12", [1.0, 1.0], 1e12),  # Rounding hides every change.
        ("(x * 0).sum() + 5", [1.0, 1.0], 5),
    ],
)
def test_searches_survive_flat_and_degenerate_objectives(source, objective, start, least):
    x = fl.tensor(start, requires_grad=True)
    _, step, _ = stepper(fl, source, [x], lambda: eval(objective, {"x": x}))
    assert [step() for _ in range(15)][-1] == pytest.approx(least, rel=1e-4, abs=1e-4)
    assert x.isfinite().all()


@pytest.mark.parametrize(
    ("loss", "slope"), [(1.0, -1.0), (1.0, 0.0), (math.inf, 1.0), (math.nan, math.nan), (1e308, 1e308)]
)
@pytest.mark.parametrize("step", [1.0, 0.0])
def test_a_search_that_finds_no_decrease_stays_where_it_is(loss, slope, step):
    start = Trial(0.0, 1.0, -1.0, None)
    found = strong_wolfe(lambda step: Trial(step, loss, slope, None), start, step, 0.0, 25)
    assert (found.loss, found.step) == (1, pytest.approx(0, abs=1e-11))


@pytest.mark.parametrize(
    "source", ["LBFGS(params, max_iter=4, line_search_fn='strong_wolfe')", "Newton(params)"]
)
def test_a_run_resumes_bit_for_bit_after_a_save_and_a_failed_step(source):
    unbroken, resumed = small_net(fl), small_net(fl)
    (first, step, _), (second, resumed_step, _) = fitting(fl, source, unbroken), fitting(fl, source, resumed)
    step()
    fl.save([unbroken.state_dict(), first.state_dict()], file := io.BytesIO())
    for target, state in zip((resumed, second), fl.load(io.BytesIO(file.getvalue())), strict=True):
        target.load_state_dict(state)
    scales = iter([1.0])

    def fails_on_its_second_call():
        second.zero_grad()
        loss = resumed(fl.ones(2).double()).square().sum() * next(scales)
        return loss if second.calls_backward else (loss.backward(), loss)[1]

    with pytest.raises(StopIteration):
        second.step(fails_on_its_second_call)
    step(), resumed_step()
    assert_same_state(resumed, unbroken, tolerance=0)


def test_misuse_is_named():
    x, y = fl.ones(2, requires_grad=True), fl.ones(10_001, requires_grad=True)
    with pytest.raises(TypeError, match="needs a closure"):
        optim.LBFGS([x]).step()
    with pytest.raises(RuntimeError, match="must call backward"):
        optim.LBFGS([x]).step(x.sum)
    with pytest.raises(RuntimeError, match="without calling backward"):
        optim.Newton([x]).step(lambda: ((loss := x.sum()).backward(), loss)[1])
    with pytest.raises(FloatingPointError, match="nan"):
        optim.Newton([x]).step(lambda: (-x).log().sum())
    with pytest.raises(ValueError, match="one parameter group"):
        optim.LBFGS([{"params": x}, {"params": y}])
    with pytest.raises(ValueError, match="10001"):
        optim.Newton([y], method="explicit")
