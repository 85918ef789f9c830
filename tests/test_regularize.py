import pytest
import torch

import fuselet as fl
from fuselet import nn, regularize
from support.compare import assert_close
from support.twins import twins


def test_penalties_and_their_gradients():
    weights = [nn.Parameter(fl.tensor([[3.0, 0.0]])), nn.Parameter(fl.tensor([-4.0]))]
    assert regularize.l1(weights, 2).item() == 14
    assert regularize.l2(weights[0]).item() == 4.5
    penalty = regularize.elastic_net(iter(weights), 2.0, l1_ratio=0.25)
    penalty.backward()
    assert (penalty.item(), weights[0].grad.tolist(), weights[1].grad.tolist()) == (22.25, [[5, 0]], [-6.5])


@pytest.mark.large
@pytest.mark.parametrize("dim", [0, -3])
def test_max_norm_is_pytorchs_renorm_and_spares_biases(dim, device):
    ours, theirs = twins(lambda library: library.nn.Conv2d(6, 6, 2), device)
    ours.weight.data[0, :], theirs.weight.data[0, :] = 0, 0
    regularize.max_norm_(ours.parameters(), 0.55, dim)
    assert_close(ours.weight, theirs.weight.renorm(2, dim, 0.55))
    assert_close(ours.bias, theirs.bias, 0)
    assert not torch.equal(theirs.weight, theirs.weight.renorm(2, dim, 0.55))


def test_a_used_up_generator_is_no_silent_zero():
    with pytest.raises(ValueError, match="only once"):
        regularize.l2(iter([]))
