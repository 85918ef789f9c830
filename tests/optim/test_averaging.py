"""Averaged weights and their batch-norm statistics, beside PyTorch's."""

import pytest
import torch

import fuselet as fl
from support.twins import assert_same_state, twins


@pytest.mark.large
@pytest.mark.parametrize(
    "options", ["", "avg_fn=get_ema_avg_fn(0.6)", "multi_avg_fn=get_ema_multi_avg_fn(0.8), use_buffers=True"]
)
def test_an_averaged_model_matches_pytorchs(options, device):
    nets = twins(lambda lib: lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.BatchNorm1d(2)), device)
    averages, data = [], []
    for lib, net in zip((fl, torch), nets, strict=True):
        average = eval(f"AveragedModel(net, {options})", vars(lib.optim.swa_utils), {"net": net})
        optimizer = lib.optim.SGD(net.parameters(), 0.1)
        data.append(lib.arange(48.0, device=net[0].bias.device).sin().view(4, 4, 3))
        for x in data[-1]:
            optimizer.zero_grad()
            (net(x) - x[:, :2]).square().mean().backward()
            optimizer.step()
            average.update_parameters(net)
        averages.append(average.eval())
    assert_same_state(*(average.module[0] for average in averages))
    assert averages[0].module[1].running_var.tolist() == pytest.approx(
        averages[1].module[1].running_var.tolist()
    )
    for lib, average, batches in zip((fl, torch), averages, data, strict=True):
        lib.optim.swa_utils.update_bn([(x, None) for x in batches], average)
    assert_same_state(*averages)
    assert (averages[0].module[1].training, averages[0].module[1].momentum) == (False, 0.1)
