"""Pooling where channel counts and window sizes change the loop that runs."""

import numpy as np
import pytest
import torch

import fuselet as fl
from fuselet import _core
from support.compare import assert_close, to_fuselet


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (7, 1, 3)])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_channel_counts(name, window, instruction_set):
    _core.set_instruction_set(instruction_set)
    torch.manual_seed(0)

    def results(library, x):
        y = getattr(library.nn.functional, name)(x.requires_grad_(), *window)
        return y, *library.autograd.grad(y, x, y.detach())

    for batch, channels in [(3, 1), (2, 3), (2, 6), (2, 13), (1, 64), (1, 157)]:
        x = torch.randn(batch, channels, 11, 19)
        for got, wanted in zip(results(fl, to_fuselet(x, "cpu")), results(torch, x.double()), strict=True):
            assert_close(got, wanted, label=f"{channels} channels")


def test_a_vast_average_stays_accurate():
    x = np.full((1, 2, 4_000_001), 0.1, np.float32)
    x[0, 1, 5] = np.inf
    result = fl.nn.functional.avg_pool1d(fl.from_numpy(x), 4_000_000, 1).numpy()
    np.testing.assert_allclose(result, [[[0.1, 0.1], [np.inf, np.inf]]], rtol=1e-6)
