import numpy as np
import pytest

import fuselet as fl
from fuselet.models import Perceptron

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def test_a_step_follows_each_rule(device):
    x, labels = fl.tensor([[1.0, 2.0], [3.0, -1.0]], device=device), fl.tensor([1, 0], device=device)
    # With weights (2, 0) the sums are 2 and 6: the first is right and the second wrong.
    for rule, errors in ("perceptron", [0, -1]), ("delta", [-1, -7]):
        unit = Perceptron(2, rule=rule).to(device)
        unit.weight.data[0, 0] = 2
        assert unit.step(x, labels, lr=0.5).item() == 1
        assert unit.weight.tolist() == [list([2, 0] + 0.25 * np.dot(errors, x.tolist()))]
        assert unit.bias.tolist() == [0.25 * sum(errors)]


def test_the_perceptron_rule_stops_once_it_separates_and_never_learns_xor():
    unit = Perceptron(2)
    mistakes = unit.fit(CORNERS, [0, 0, 0, 1], epochs=100)
    assert (mistakes[-1], mistakes.count(0), unit.predict(CORNERS).tolist()) == (0, 1, [0, 0, 0, 1])
    assert min(Perceptron(2).fit(CORNERS, [0, 1, 1, 0], epochs=20)) > 0


def test_the_delta_rule_reaches_least_squares():
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(60, 4)), random.integers(3, size=60)
    units = Perceptron(4, classes=3, rule="delta")
    units.fit(x, labels, epochs=100, lr=0.5, batch_size=60)
    best = np.linalg.lstsq(np.c_[x, np.ones(60)], 2 * np.eye(3)[labels] - 1)[0].T
    np.testing.assert_allclose(np.c_[units.weight.detach(), units.bias.detach()], best, atol=1e-5)


@pytest.mark.parametrize("labels", [[-1, 1, 1, 1], [0, 1, 2, 1], [0, 0.5, 1, 1]])
def test_labels_that_are_not_classes_raise(labels):
    with pytest.raises(ValueError, match="from 0 to 1"):
        Perceptron(2).fit(CORNERS, labels)


def test_divergence_is_reported():
    with pytest.raises(FloatingPointError, match="lower lr"):
        Perceptron(2, rule="delta").fit(CORNERS * 255, [0, 0, 0, 1], epochs=50)


def test_one_sample_needs_a_batch_axis():
    with pytest.raises(ValueError, match=r"\(N, 2\), but got shape \(2,\)"):
        fl.models.Perceptron(2).predict([1, 2])
