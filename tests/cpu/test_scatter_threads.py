"""Threads that share a scatter add in the order that one thread would."""

import numpy as np
import pytest

import fuselet as fl


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(("entries", "width"), [(3, 300), (101, 40), (101, 3)])
def test_the_gradient_of_a_row_lookup(entries, width, threads):
    fl.set_num_threads(threads)
    random = np.random.default_rng(0)
    index, rows = random.integers(entries, size=3000), random.standard_normal((3000, width), np.float32)
    expected = np.zeros((entries, width), np.float32)
    np.add.at(expected, index, rows)
    table = fl.zeros(entries, width, requires_grad=True)
    table[fl.from_numpy(index)].backward(fl.from_numpy(rows))
    np.testing.assert_array_equal(table.grad.numpy(), expected)
