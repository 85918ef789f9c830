"""Weights that stay the same are packed once. What is kept never goes stale, and never outlives them."""

import numpy as np
import pytest
import torch

import fuselet as fl
from fuselet import nn

LAYERS = {
    "linear": (lambda: nn.Linear(40, 300), (10, 40)),
    "gru": (lambda: nn.GRU(40, 48), (3, 5, 40)),
}


def private_bytes():
    return fl.statistics()["bytes_private"]


@pytest.fixture(params=LAYERS)
def warm(request):
    """A layer whose weights are kept, and a function that runs it."""
    make, shape = LAYERS[request.param]
    layer, x = make(), fl.randn(shape)
    fl.set_num_threads(1)
    fl.empty_cache()

    def run(layer):
        with fl.no_grad():
            return layer(x)[0].numpy()

    first = run(layer)
    workspace = private_bytes()
    for _ in range(5):
        np.testing.assert_array_equal(run(layer), first)
    assert private_bytes() > workspace
    return layer, run, make, workspace


def descend(weight):
    weight.grad = fl.ones_like(weight)
    fl.optim.SGD([weight], lr=0.1).step()


CHANGES = {
    "in place": lambda weight: weight.data.mul_(2),
    "a row": lambda weight: weight.data[3].fill_(1),
    "optimizer": descend,
    "borrower": lambda weight: torch.from_dlpack(weight.detach().__dlpack__(copy=False)).mul_(2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_acts_at_once(warm, change):
    layer, run, make, _ = warm
    before = run(layer)
    for weight in layer.parameters():
        if weight.ndim == 2:
            CHANGES[change](weight)
    fl.evaluate()
    after, fresh = run(layer), make()
    fresh.load_state_dict({key: fl.tensor(value.numpy()) for key, value in layer.state_dict().items()})
    np.testing.assert_array_equal(after, run(fresh))
    assert not np.array_equal(after, before)


def test_it_dies_with_the_weights(warm):
    layer, _, _, workspace = warm
    for weight in layer.parameters():
        weight.data = fl.zeros(1)
    assert private_bytes() == workspace


def test_weights_that_get_a_gradient_keep_nothing():
    make, shape = LAYERS["linear"]
    layer, x, sizes = make(), fl.randn(shape), []
    for _ in range(6):
        layer(x).sum().backward()
        fl.evaluate()
        sizes.append(private_bytes())
    assert sizes[-1] == sizes[1]


def test_empty_cache_frees_it_and_the_workspace(warm):
    layer, run, _, _ = warm
    before = run(layer)
    fl.empty_cache()
    assert private_bytes() == 0
    np.testing.assert_array_equal(run(layer), before)
