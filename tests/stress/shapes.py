"""The speed sweep's operations, which are large enough for every tiling, compared element by element."""

import numpy as np
import torch

import fuselet as fl
import random_ops
from draws import Draws
from fuselet import _core
from support.compare import assert_within, to_numpy

FAMILIES = list(random_ops.FAMILIES)
SPARE_BYTES = 2**33  # Each thread reserves addresses for a stack and a heap.
TOLERANCE = 1e-4  # Of an element's size plus the root mean square.


def laid_out(array, draw):
    """Half are row-major. The rest have their channels last, or their axes in any order."""
    axes = list(range(array.ndim))
    order = draw.choice((axes, axes, axes[:1] + axes[2:] + axes[1:2], draw.sample(axes, len(axes))))
    return fl.from_numpy(array.transpose(order).copy()).permute(np.argsort(order).tolist()).clone()


def results(library, op, make):
    random = np.random.default_rng(0)

    def normal(shape):
        return make(random.standard_normal(tuple(shape), np.float32))

    def backward(output):
        output.backward(normal(output.shape))
        return output

    inputs = {name: normal(shape).requires_grad_() for name, shape in op.shapes.items()}
    fl.evaluate()
    with library.set_grad_enabled(op.expression.startswith("backward")):
        names = {"lib": library, "F": library.nn.functional, "backward": backward, **inputs}
        output = eval(op.expression, names)
    return {"result": output} | {name: x.grad for name, x in inputs.items() if x.grad is not None}


def trial(family, seed):
    def run(announce):
        draw = Draws(name := f"{family}:{seed}:0")
        op = random_ops.draw_op(family, draw)
        threads, instruction_set = draw.choice((1, 2, 3, 5, 16)), draw.choice(_core.instruction_sets())
        announce(case := f"{name} on {threads} threads of {instruction_set}: {op}", seconds=60)
        fl.set_num_threads(threads)
        _core.set_instruction_set(instruction_set)
        actual = results(fl, op, lambda array: laid_out(array, draw))
        for label, tensor in results(torch, op, lambda array: torch.from_numpy(array).double()).items():
            expected = to_numpy(tensor)
            allowed = TOLERANCE * (abs(expected) + np.sqrt(np.mean(expected**2)))
            try:
                assert_within(to_numpy(actual[label]), expected, allowed, label)
            except AssertionError as error:
                yield f"wrong: {case}: {error}"

    return run
