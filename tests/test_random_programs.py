"""Random programs must give PyTorch's results, however they are fused and whenever they run.

To hunt further, set FUSELET_TEST_SEEDS to a range such as 1000:3000. A failure prints the shrunk
program as a script.
"""

import os

import numpy as np
import pytest

import fuselet as fl
from support.generator import Generator
from support.programs import check, environment
from support.themes import LargeGenerator, NetGenerator, TypesGenerator, UpdatingGenerator, WritingGenerator

STEP_WORDS = ("backward", "grad(", "batch_norm")


def seeds(count, small=0):
    """Only the first few run on the stand-in, where each plan is compiled for the host."""
    chosen = range(*map(int, os.environ.get("FUSELET_TEST_SEEDS", f"0:{count}").split(":")))
    marked = [pytest.param(seed, marks=[pytest.mark.large] * (seed >= small)) for seed in chosen]
    return pytest.mark.parametrize("seed", marked)


def precision(seed):
    return "float64" if seed % 4 == 3 else "float32"


@seeds(150, small=8)
def test_small_tensors(seed, device):
    check(Generator(seed).program(40), device, precision(seed))


@seeds(100, small=4)
def test_many_writes(seed, device):
    check(WritingGenerator(seed).program(40), device, precision(seed))


@seeds(100, small=4)
def test_mixed_types(seed, device):
    check(TypesGenerator(seed).program(40), device, "float32")


@seeds(30)
def test_large_tensors(seed, device):
    check(LargeGenerator(seed).program(30), device, precision(seed), data_sets=2)


@seeds(40)
def test_chains_of_layers(seed, device):
    check(NetGenerator(seed).program(16), device, precision(seed), data_sets=2)


@seeds(60, small=4)
def test_a_failed_evaluation_leaves_each_tensor_with_a_value_that_it_had(seed, device):
    """A write that belongs to the failed step is taken back, and any other stands."""
    lines = [line for line in UpdatingGenerator(seed).program(40) if "read(" not in line]

    def start():
        names = environment(fl, device, "float32", 1, read=None)
        exec("\n".join(lines[:20]), names)
        fl.synchronize()
        return names, {name: x for name, x in names.items() if isinstance(x, fl.Tensor)}

    def values(tensors):
        return {name: x.detach().double().numpy().copy() for name, x in tensors.items()}

    names, settled = start()
    history = [values(settled)]
    for line in lines[20:]:
        exec(line, names)
        history.append(values(settled))

    names, settled = start()
    exec("\n".join([*lines[20:], "bad = new(3)[index(1, 2) + 3]"]), names)
    with pytest.raises(IndexError):
        fl.synchronize()
    # On a GPU every index is checked late, so any write may belong to the step.
    all_stand = device == "cpu" and not any(word in line for line in lines[20:] for word in STEP_WORDS)
    for name, value in values(settled).items():
        allowed = history[-1:] if all_stand else history
        assert any(np.allclose(value, past[name], 1e-5, 1e-6, True) for past in allowed), "\n".join(lines)
