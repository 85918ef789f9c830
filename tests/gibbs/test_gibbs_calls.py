"""How the Gibbs ops treat certainty, the random stream, interrupts and bad arguments."""

import _thread
import threading
import time

import numpy as np
import pytest

import fuselet as fl
from fuselet import _core
from support.machines import SMALL_MODELS, Model, tensors, to_numpy

BINARY = SMALL_MODELS["binary"]


@pytest.mark.parametrize(("kind", "off"), [("bernoulli", 0), ("spin", -1), ("categorical", 0)])
def test_probability_0_never_fires_and_1_always_does(backend, kind, off):
    fields = np.tile([-np.inf, 200, -200, -np.inf, -200, np.inf], (4, 5))
    drawn = _core.unit_sample(kind, tensors([fields], backend)[0], 3)
    assert (drawn.cpu().numpy() == np.where(fields > 0, 1, off)).all()


def test_certainty_holds_for_the_extreme_draws():
    # So many draws include uniform numbers that round to 1.
    fields = fl.tensor([200.0, -200.0]).expand(512, 2).reshape(1, -1).expand(8192, -1).contiguous()
    for _ in range(12):
        assert _core.unit_sample("bernoulli", fields).eq(fields > 0).all().item()


def test_each_call_draws_fresh_noise_and_a_seed_repeats_it(device):
    model = Model.random([("bernoulli", 30), ("bernoulli", 20)], 0.1)
    machine, start = model.on(device), tensors(model.random_states(2), device)
    fl.manual_seed(5)
    first, second = (machine.sample(start, 1)[0][0] for _ in range(2))
    fl.manual_seed(5)
    machine.mean_field(start, 1)
    assert fl.equal(machine.sample(start, 1)[0][0], first) and not fl.equal(first, second)


def test_a_machine_sees_its_parameters_change():
    bias = fl.zeros(3)
    machine = _core.Machine(["bernoulli"] * 2, [fl.zeros(2), bias], [fl.zeros(2, 3)])
    bias += 100
    assert machine.conditional([fl.ones(1, 2), None])[0][1].tolist() == [[1, 1, 1]]


def test_no_sweeps_and_no_chains(device):
    machine, start = BINARY.on(device), BINARY.random_states(2)
    assert (to_numpy(machine.sample(tensors(start, device), 0)[0])[0] == start[0]).all()
    assert machine.sample([fl.zeros(0, 4, device=device), None], 3)[0][1].shape == (0, 3)


@pytest.mark.parametrize("name", ["binary", "coupled"])
@pytest.mark.large
def test_ctrl_c_stops_a_long_call(device, name):
    machine, start = SMALL_MODELS[name].on(device), tensors(SMALL_MODELS[name].random_states(2), device)
    machine.sample(start, 256)[0][0].tolist()  # A GPU compiles its kernel.
    threading.Timer(0.05, _thread.interrupt_main).start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        machine.sample(start, 10**10)[0][0].tolist()
    assert time.monotonic() - began < 5
    assert machine.sample(start, 1)[0][0].cpu().numpy().shape == start[0].shape


V, H = fl.zeros(2, 4), fl.zeros(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.sample([V], 1), "states for 2 layers"),
        (lambda m: m.sample([None, None], 1), "at least one layer"),
        (lambda m: m.sample([H, None], 1), r"must have shape \(2, 4\)"),
        (lambda m: m.sample([V, H[:1]], 1), r"must have shape \(2, 3\)"),
        (lambda m: m.sample([V[0], None], 1), "2 dimensions"),
        (lambda m: m.sample([V, H], -1), "sweeps must lie"),
        (lambda m: m.sample([V, H], 1, beta=-1.0), "beta must be finite"),
        (lambda m: m.sample([V, H], 1, beta=fl.ones(3)), "each of 2 chains"),
        (lambda m: m.sample([V, H], 1, base=[V[0], V[0]]), "base of layer 1"),
        (lambda m: m.sample([V, None], 1, clamp=[None, True]), "needs states"),
        (lambda m: m.sample([V, H], 1, clamp=[V, None]), "must be bools"),
        (lambda m: m.temper([V[None], None], fl.ones(3), 1), "as many rungs"),
        (lambda m: m.anneal([V, None], fl.ones(1), [V[0], H[0]]), "two betas"),
        (lambda m: m.gradients([V[:0], H[:0]], [V, H]), "at least one row"),
        (lambda m: m.gradients([V, H], [V, H], sample_weights=fl.ones(3)), "each of 2 rows"),
        (lambda _: _core.Machine(["binary"], [V[0]], [fl.zeros(4, 4)]), "no 'binary' units"),
        (lambda _: _core.Machine(["spin"] * 2, [V[0], H[0]], [fl.zeros(3, 4)]), r"shape \(4, 3\)"),
        (lambda _: _core.Machine([], [], []), "1 to 65535 layers"),
        (lambda _: _core.unit_mean("categorical", V, 3), "sites of 3"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        call(BINARY.on("cpu"))
