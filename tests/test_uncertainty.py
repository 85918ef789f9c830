import copy
import math

import pytest
import torch

import fuselet as fl
from fuselet import nn
from fuselet.uncertainty import ensemble, mc_dropout
from support.compare import assert_close
from support.twins import assert_same_state


@pytest.mark.large
def test_monte_carlo_dropout_is_the_statistics_of_its_passes(device):
    net = nn.Sequential(nn.Conv2d(2, 6, 1), nn.BatchNorm2d(6), nn.Dropout2d(), nn.Conv2d(6, 3, 1)).to(device)
    net[2].eval()
    x, before = fl.randn(4, 2, 3, 5, device=device), copy.deepcopy(net)
    fl.manual_seed(1)
    prediction = mc_dropout(net, x, 7)
    assert [layer.training for layer in net] == [True, True, False, True]
    assert_same_state(net, before, tolerance=0)
    assert not prediction.mean.requires_grad

    fl.manual_seed(1)
    net.eval()[2].train()
    passes = torch.tensor([net(x).tolist() for _ in range(7)]).double().softmax(2)
    entropy = torch.special.entr(passes.mean(0)).sum(1)
    information = entropy - torch.special.entr(passes).sum(2).mean(0)
    expected = passes.mean(0), passes.var(0, correction=0), entropy, information
    for actual, reference in zip(prediction, expected, strict=True):
        assert_close(actual, reference, 1e-4)


def test_an_ensemble_of_certain_nets_that_disagree():
    nets, x = [nn.Constant(-math.inf), nn.Constant(math.inf)], fl.zeros(1, 1)
    assert [value.item() for value in ensemble(nets, x)] == pytest.approx([0.5, 0.25, *[math.log(2)] * 2])


def test_an_ensemble_of_regressors_keeps_its_spread_beside_a_large_mean():
    mean, variance, *entropies = ensemble(
        [nn.Constant(1e6 + d) for d in (0, 2, 4)], fl.zeros(1), logits=False
    )
    assert (mean.item(), variance.item(), entropies) == (1e6 + 2, pytest.approx(8 / 3), [None, None])


def test_a_net_without_dropout_is_refused():
    with pytest.raises(ValueError, match="no dropout"):
        mc_dropout(nn.Linear(2, 2), fl.ones(1, 2))


def test_dropout_between_recurrent_layers_is_sampled_too():
    class Reader(nn.GRU):
        def forward(self, x):
            return super().forward(x)[0][-1]

    net, x = Reader(2, 8, 2, dropout=0.5), fl.randn(3, 4, 2)
    fl.manual_seed(1)
    expected = fl.stack([net(x) for _ in range(3)]).var(0, unbiased=False)
    fl.manual_seed(1)
    assert_close(mc_dropout(net.eval(), x, 3, logits=False).variance, expected, 1e-4)
    assert (bool(expected.min() > 0), net.training) == (True, False)
