"""Random programs must give PyTorch's results, however they are fused and whenever they run.

To hunt further, set FUSELET_TEST_SEEDS to a range such as 1000:3000. A failure prints the shrunk
program as a script.
"""

import os

import pytest

import fuselet as fl
from support.generator import Generator
from support.programs import check, environment
from support.themes import LargeGenerator, NetGenerator, TypesGenerator, UpdatingGenerator, WritingGenerator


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
    check(LargeGenerator(seed).program(30), device, precision(seed))


@seeds(40)
def test_chains_of_layers(seed, device):
    check(NetGenerator(seed).program(16), device, precision(seed))


@seeds(60, small=4)
def test_a_failed_evaluation_undoes_every_write(seed, device):
    lines = [line for line in UpdatingGenerator(seed).program(40) if "read(" not in line]
    names = environment(fl, device, "float32", 1, read=None)
    exec("\n".join(lines[:20]), names)
    fl.synchronize()
    settled = {name: x for name, x in names.items() if isinstance(x, fl.Tensor)}
    expected = {name: x.tolist() for name, x in settled.items()}
    exec("\n".join([*lines[20:], "bad = new(3)[index(1, 2) + 3]"]), names)
    with pytest.raises(IndexError):
        fl.synchronize()
    assert {name: x.tolist() for name, x in settled.items()} == expected, "\n".join(lines)
