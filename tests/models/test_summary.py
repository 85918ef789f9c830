import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from zoo import models_in_pytorch


def test_the_table(capsys):
    net = fl.models.from_pattern("CONV(4) -> BN -> RELU -> POOL -> FC", (1, 28, 28), 10)
    net[0].requires_grad_(False)
    fl.summary(net, (1, 28, 28))
    assert capsys.readouterr().out.splitlines() == [
        "Layer  Type         Output shape    Parameters   FLOPs",
        "------------------------------------------------------",
        "0      Conv2d       (1, 4, 28, 28)          36  56,448",
        "1      BatchNorm2d  (1, 4, 28, 28)           8       0",
        "2      ReLU         (1, 4, 28, 28)           0       0",
        "3      MaxPool2d    (1, 4, 14, 14)           0       0",
        "4      Flatten      (1, 784)                 0       0",
        "5      Linear       (1, 10)              7,850  15,680",
        "------------------------------------------------------",
        "Total                                    7,894  72,128",
        "7,858 of the parameters are trainable.",
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("se_resnet18", (), (3, 64, 50)),
        ("lenet5_1998", (), (1, 28, 28)),
        ("ConvAutoencoder", [(2, 99)], (2, 99)),
    ],
)
def test_flops_are_those_that_pytorch_counts(name, arguments, shape):
    theirs = getattr(models_in_pytorch(), name)(*arguments)
    with FlopCounterMode(display=False) as counter:
        theirs(torch.zeros(1, *shape))
    result = fl.summary(getattr(fl.models, name)(*arguments), shape, verbose=False)
    assert result.flops == counter.get_total_flops()
    assert sum(row.parameters for row in result.rows) == result.parameters


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.extras = nn.Linear(3, 3), nn.ParameterList([fl.ones(5, 3)])

    def forward(self, x):
        x = self.layer(self.layer(x))
        return x, {"scores": F.linear(x, self.extras[0])}


def test_shared_layers_and_arithmetic_outside_layers():
    rows = fl.summary(Tied(), fl.zeros(2, 3)).rows
    assert [(row.name, row.output_shapes, row.parameters, row.flops) for row in rows] == [
        ("layer", [(2, 3)], 12, 36),
        ("layer", [(2, 3)], 0, 36),
        ("(net)", [(2, 3), (2, 5)], 15, 60),
    ]


def test_nothing_runs_and_nothing_changes_even_after_an_error(device):
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout().eval()).to(device, fl.float64)
    before = fl.statistics(device)["plans_run"], fl.get_rng_state().tolist()
    fl.summary(net, (1, 5, 5))
    with pytest.raises(RuntimeError, match=r"batch axis before input_shape, which gave \(1, 1, 1, 5, 5\)"):
        fl.summary(net, (1, 1, 5, 5))
    assert (fl.statistics(device)["plans_run"], fl.get_rng_state().tolist()) == before
    assert [module.training for module in net.modules()] == [True, True, True, False]
    assert not any(module._hooks for module in net.modules())
    assert net[1].num_batches_tracked == 0


def test_groups_divide_the_flops():
    assert fl.summary(nn.Conv1d(6, 4, 3, groups=2), (6, 12)).flops == 2 * (4 * 10) * (3 * 3)


def test_several_inputs_and_noise_that_leaves_the_random_stream_alone():
    class Noisy(nn.Linear):
        def forward(self, x, spread):
            return super().forward(x + spread * fl.randn_like(x))

    net, before = Noisy(3, 2), fl.get_rng_state()
    assert fl.summary(net, (fl.ones(5, 3), fl.ones(5, 1)), verbose=False).flops == 60
    assert fl.equal(before, fl.get_rng_state())
