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
        "trunc_normal_(w, std=0.02)",
        "trunc_normal_(w, 1, 2, -0.5, 6)",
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


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 3, 3)])
def test_orthogonal_weights_are_orthogonal_and_have_no_preferred_sign(shape):
    matrices = fl.stack([fl.nn.init.orthogonal_(fl.empty(shape), 2).flatten(1) for _ in range(40)])
    gram = matrices @ matrices.mT if shape != (7, 3) else matrices.mT @ matrices
    assert fl.allclose(gram, 4 * fl.eye(gram.shape[1]), atol=1e-5)
    assert 8 < (matrices[:, 0, 0] > 0).sum().item() < 32


def test_sparse_weights_have_their_share_of_zeros_in_each_column():
    weight = fl.nn.init.sparse_(fl.nn.Parameter(fl.empty(10, 400)), 0.25, std=2.0)
    assert set((weight == 0).sum(0).tolist()) == {3}
    assert all(80 < count < 160 for count in (weight == 0).sum(1).tolist())
    assert weight[weight != 0].std().item() == pytest.approx(2, rel=0.05)


def test_eye_fills_a_rectangle():
    assert fl.nn.init.eye_(fl.ones(2, 3)).tolist() == [[1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(("a", "b"), [(-np.inf, np.inf), (-0.01, 0.02), (4, 5)])
def test_a_truncated_normal_maps_uniform_draws_by_its_quantiles(a, b):
    from scipy.stats import truncnorm

    fl.manual_seed(0)
    shares = fl.empty(1000, dtype=fl.float64).uniform_().numpy()
    fl.manual_seed(0)
    drawn = nn.init.trunc_normal_(fl.empty(1000, dtype=fl.float64), a=a, b=b)
    assert drawn.numpy() == pytest.approx(truncnorm.ppf(shares, a, b), abs=1e-6)
    with pytest.raises(ValueError, match="nothing lies between 9 and 10"):
        nn.init.trunc_normal_(drawn, a=9, b=10)
