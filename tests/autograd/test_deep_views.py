"""A loop that views its own last view, again and again."""

import numpy as np
import pytest
import torch

import fuselet as fl

STEPS = {
    "reshape": lambda x, i: x.view(-1, 2 + i % 3),
    "transpose": lambda x, i: x.t(),
    "slice": lambda x, i: x[i % 2 :: 1 + (i == 20)],
    "there and back": lambda x, i: x.t().unsqueeze(0)[0],
    "split and merged": lambda x, i: (
        x.t().view(x.shape[1], 2, -1).permute(1, 0, 2).transpose(0, 1).flatten(1)
    ),
    "detached": lambda x, i: x.detach().view(-1, 2 + i % 3),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_write_costs_the_same_at_any_depth(name):
    ours, theirs = bases = [lib.arange(480.0).view(120, 4) for lib in (fl, torch)]
    for i in range(50):
        ours, theirs = (STEPS[name](x, i).add_(i) for x in (ours, theirs))
    fl.evaluate()
    ours.add_(1), theirs.add_(1)
    total = ours.sum()
    assert fl.statistics()["pending_nodes"] < 40
    assert total.item() == theirs.sum().item()
    np.testing.assert_array_equal(bases[0].numpy(), bases[1].numpy())


@pytest.mark.parametrize("name", list(STEPS)[:5])
@pytest.mark.parametrize("writes", [False, True])
def test_gradients_reach_the_base_and_the_views_between(name, writes):
    found = []
    for lib in fl, torch:
        leaf = lib.linspace(0, 1, 480).view(120, 4).requires_grad_()
        views = [leaf * 2]
        for i in range(24):
            views.append(STEPS[name](views[-1], i))
            if writes and i % 5 == 0:
                views[-1].mul_(1.5)
        loss = views[-1].square().sum() + views[0].sum()
        found.append(lib.autograd.grad(loss, [leaf, views[-2]]))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5)
