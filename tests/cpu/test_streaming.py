"""Results of steps that move more than the caches hold, which are written past them."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import _core

FORMULAS = {
    "gaps": lambda library, x: library.concatenate([x[::2, 1:], x[1:, :-1]], 0),
    "flipped": lambda library, x: library.flip(x, (0,)),
    "joined rows": lambda library, x: library.concatenate([x[1:], x[:3]], 0),
    "joined columns": lambda library, x: library.concatenate([x[:, 2:], x], 1),
}


@pytest.fixture(scope="module")
def values():
    return np.random.default_rng(0).integers(-9, 10, 7_000_000).astype(np.float32)


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize(("columns", "threads"), [(257, 1), (1027, 2), (70_001, 3)])
def test_copies(values, instruction_set, columns, threads):
    _core.set_instruction_set(instruction_set)
    fl.set_num_threads(threads)
    array = values[: len(values) // columns * columns].reshape(-1, columns)
    x = fl.from_numpy(array)
    for name, formula in FORMULAS.items():
        assert np.array_equal(formula(fl, x).numpy(), formula(np, array)), name


@pytest.mark.parametrize("columns", [23, 3001])
def test_layer_norm(values, columns):
    def results(array):
        x = fl.from_numpy(array).requires_grad_()
        y = F.layer_norm(x, [columns])
        y.backward(x.detach().square())
        return np.stack([y.detach().numpy(), x.grad.numpy()])

    fl.set_num_threads(2)
    array = values[: len(values) // columns * columns].reshape(-1, columns)
    in_pieces = np.concatenate([results(piece) for piece in np.array_split(array, 8)], 1)
    np.testing.assert_allclose(results(array), in_pieces, atol=1e-4)
