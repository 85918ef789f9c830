import numpy as np
import pytest
import torch

import fuselet as fl
from fuselet import nn

QUANTILES = [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]


def assert_same_distribution(ours, theirs):
    ours, theirs = ours.detach().numpy(), theirs.detach().numpy()
    assert np.quantile(ours, QUANTILES) == pytest.approx(
        np.quantile(theirs, QUANTILES), abs=0.1 * float(theirs.std())
    )


@pytest.mark.parametrize(
    "source",
    [
        "uniform_(w, -1, 3)",
        "normal_(w, 1, 0.1)",
        "constant_(w, 0.5)",
        "zeros_(w)",
        "ones_(w)",
        "xavier_uniform_(w, calculate_gain('tanh'))",
        "xavier_normal_(w)",
        "kaiming_uniform_(w, a=2)",
        "kaiming_normal_(w, mode='fan_out', nonlinearity='relu')",
    ],
)
def test_initializer_has_pytorchs_distribution(source):
    torch.manual_seed(0)
    ours, theirs = (library.nn.Parameter(library.empty(200, 50, 3, 2)) for library in (fl, torch))
    assert eval(source, vars(nn.init), {"w": ours}) is ours
    eval(source, vars(torch.nn.init), {"w": theirs})
    assert ours.is_leaf
    assert_same_distribution(ours, theirs)


@pytest.mark.parametrize(
    "source", ["Linear(7, 20000)", "Conv2d(6, 20000, 2, groups=2)", "ConvTranspose1d(4, 20000, 3, groups=2)"]
)
def test_layers_start_from_pytorchs_distribution(source):
    torch.manual_seed(0)
    ours, theirs = eval(source, vars(nn)), eval(source, vars(torch.nn))
    assert_same_distribution(ours.weight, theirs.weight)
    assert_same_distribution(ours.bias, theirs.bias)


def test_a_generator_leaves_the_default_stream_alone():
    before = fl.get_rng_state()
    first, second = (nn.init.normal_(fl.empty(5), generator=fl.Generator().manual_seed(1)) for _ in range(2))
    assert fl.equal(first, second)
    assert fl.equal(before, fl.get_rng_state())


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="swish"):
        nn.init.calculate_gain("swish")
    with pytest.raises(ValueError, match="2 dimensions"):
        nn.init.xavier_normal_(fl.empty(3))
    with pytest.raises(ValueError, match="fan_avg"):
        nn.init.kaiming_normal_(fl.empty(3, 3), mode="fan_avg")
