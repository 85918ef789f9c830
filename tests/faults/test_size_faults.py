"""Nothing recurses once for each op, sample or part. `tests/hunt.py growth` times such work."""

import itertools
import re
import threading

import pytest
import torch

import fuselet as fl
from fuselet import nn


def on_a_small_stack(work):
    results, usual = [], threading.stack_size(512 * 1024)
    try:
        thread = threading.Thread(target=lambda: results.append(work()))
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    return results[0]


@pytest.mark.parametrize("step", ["y + x", "y.clone() * x", "y.t()", "y[:1]", "fl.cat([y])", "y.add_(x)"])
def test_a_long_chain_is_planned_differentiated_and_freed(step):
    def work():
        x = fl.ones(1, 1, requires_grad=True)
        y, link = x * 1, eval(f"lambda x, y: {step}")
        for _ in range(10_000):
            y = link(x, y)
        y.sum().backward()
        return x.grad.item()

    assert on_a_small_stack(work) == (10_001 if "x" in step else 1)


@pytest.mark.parametrize("step", ["h = (h + w).tanh()", "h = (table[:, t - 1] + w).tanh()"])
def test_filling_a_table_row_by_row_does_not_copy_it_for_each_row(step):
    def gradient(lib):
        names = {"w": lib.ones(7, requires_grad=True), "h": lib.zeros(3, 7), "table": lib.zeros(3, 41, 7)}
        exec(f"for t in range(1, 41): {step}; table[:, t] = h", names)
        names.pop("table").square().sum().backward()
        return names["w"].grad.tolist()

    assert gradient(fl) == pytest.approx(gradient(torch), rel=1e-5)
    assert len(re.findall(r"\(861,\)|\(3, 41, 7\)|\(3, 287\)", fl.describe_last_plan())) < 10


def test_a_sum_of_many_data_sets():
    parts = [fl.data.TensorDataset(fl.tensor([number])) for number in range(1200)]
    whole = sum(parts[1:], parts[0])
    assert (len(whole), whole[0][0].item(), whole[-1][0].item()) == (1200, 0, 1199)


@pytest.mark.parametrize("replacement", [False, True])
def test_a_sampler_without_end(replacement):
    sampler = fl.data.RandomSampler(range(1000), replacement, num_samples=10**15)
    drawn = list(itertools.islice(sampler, 150_000))
    assert set(drawn) == set(range(1000))
    assert replacement or all(len(set(drawn[i : i + 1000])) == 1000 for i in range(0, len(drawn), 1000))
    assert len(list(fl.data.RandomSampler(range(1000), replacement, num_samples=70_001))) == 70_001


def test_a_window_wider_than_the_channels_costs_no_more():
    x = fl.ones(1, 2, 1)
    assert nn.LocalResponseNorm(2**31, alpha=2**31, beta=1)(x).flatten().tolist() == pytest.approx(
        [1 / 3] * 2
    )
