import re

import pytest

import fuselet as fl
from fuselet import nn


def test_a_profile_lists_each_plan_with_its_fused_kernels(device):
    x, layer = fl.ones(4, 8, device=device), nn.Linear(8, 8, device=device)
    expected = layer(x).relu().exp().sum().item()
    left_out = x.sin()
    with fl.profile() as taken, fl.no_grad():
        results = [layer(x).relu().exp().sum().item() for _ in range(3)]
        pending = left_out.cos()
    assert results == [expected] * 3 and pending.shape == x.shape
    step, last = taken.plans
    assert (step.device.type, step.runs, last.runs) == (device, 3, 1)
    product, total = (kernel.description for kernel in step.kernels)
    assert re.fullmatch(r"matmul .* \+bias \+relu", product) and re.fullmatch(r"map .* exp -> sum", total)
    assert [kernel.description for kernel in last.kernels] == ["map (32,) cos -> store"]
    assert all(kernel.microseconds > 0 for kernel in step.kernels)
    assert re.search(r"ran 3 times.*\n +[\d.]+ us +[\d.]+% +matmul", taken.table(0))


def test_chained_kernels_are_marked():
    fl.set_num_threads(1)
    net = nn.Sequential(nn.Conv2d(8, 16, 3), nn.Tanh(), nn.MaxPool2d(2), nn.Conv2d(16, 16, 3))
    x = fl.ones(32, 8, 32, 32)
    with fl.profile() as taken, fl.no_grad():
        net(x).sum().item()
    assert re.search(r"% +\+ .*\n.*% +\| ", str(taken))


def test_each_profile_starts_afresh_and_ends_despite_an_error():
    for _ in range(2):
        with pytest.raises(RuntimeError, match="already"), fl.profile() as taken:
            fl.ones(3).sum().item()
            with fl.profile():
                pass
        assert [plan.runs for plan in taken.plans] == [1]
        fl.ones(3).sum().item()
    with fl.profile() as taken:
        pass
    assert (taken.plans, str(taken)) == ([], "no plan ran")


def test_routines_name_their_sizes():
    x, rbm, gru = fl.rand(4, 6), fl.boltzmann.RBM(6, 3, hidden="spin"), nn.GRU(6, 5)
    with fl.profile() as taken, fl.no_grad():
        results = [rbm.gibbs(x.round(), steps=2), x.topk(2), x.cumprod(1), gru(x)]
        results += [
            fl.searchsorted(x[0], x),
            nn.functional.interpolate(x[None, None], (5, 7), mode="bicubic"),
        ]
    assert {kernel.description for plan in taken.plans for kernel in plan.kernels} >= {
        "gibbs float32 chains 4 turns 4 bernoulli(6) spin(3)",
        "sort float32 (4, 6) descending first 2",
        "scan float32 product (4, 6, 1)",
        "recurrence float32 gru forward times 4 batch 1 units 5",
        "search float32 (1, 24) in (1, 6)",
        "resample float32 batch 1 channels 1 (4, 6)>(5, 7)",
    }
