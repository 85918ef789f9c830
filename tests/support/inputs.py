"""Descriptions of the tensors that an op case takes."""

import dataclasses
from collections.abc import Callable
from math import inf, nan

import numpy as np
import torch


@dataclasses.dataclass(frozen=True)
class Input:
    kind: str
    shape: tuple
    draw: Callable
    dtype: str = "float32"
    smooth: bool = False  # No element sits on a kink or a tie, so finite differences hold.
    differentiable: bool = True

    def __str__(self):
        kind = self.kind + ("" if self.dtype == "float32" else f"_{self.dtype}")
        return f"{kind}[{'x'.join(map(str, self.shape))}]"

    def to(self, dtype):
        return dataclasses.replace(self, dtype=dtype)

    def fixed(self):
        """Takes no gradient."""
        return dataclasses.replace(self, differentiable=False)

    def make(self, random):
        return torch.tensor(np.asarray(self.draw(random))).to(getattr(torch, self.dtype))


def normal(*shape, scale=1.0):
    return Input("", shape, lambda random: scale * random.standard_normal(shape), smooth=True)


def uniform(low, high, *shape):
    return Input("uniform", shape, lambda random: random.uniform(low, high, shape), smooth=True)


def positive(*shape):
    return uniform(0.3, 3, *shape)


def ints(low, high, *shape):
    return Input("ints", shape, lambda random: random.integers(low, high, shape), "int64")


def bools(*shape):
    return ints(0, 2, *shape).to("bool")


def ties(*shape):
    """Floats with many zeros and equal neighbours."""
    return ints(-2, 3, *shape).to("float32")


def given(values, dtype="float32"):
    return Input("given", np.shape(values), lambda _: values, dtype)


def small(dtype, *shape):
    """Nonzero whole numbers that every type holds exactly, with both signs where it has them."""
    values = {"bool": [0, 1], "uint8": [1, 2, 3, 5, 200]}.get(dtype, [-7, -3, -2, -1, 1, 2, 3, 5])
    return Input("small", shape, lambda random: random.choice(values, shape), dtype)


def sprinkled(values, *shape, share=0.15):
    """Normal numbers with some of `values` among them."""

    def draw(random):
        chosen = random.random(shape) < share
        return np.where(chosen, random.choice(values, shape), random.standard_normal(shape))

    return Input(f"with{values}".replace(" ", ""), shape, draw)


def wide(*shape):
    """Both signs, over sixty orders of magnitude."""

    def draw(random):
        return random.choice([-1, 1], shape) * 10 ** random.uniform(-30, 30, shape)

    return Input("wide", shape, draw, differentiable=False)


MAGNITUDES = [0.0, 1e-20, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 20.0, 100.0, 1e20, inf]
SPECIAL = given([nan, *MAGNITUDES, *(-value for value in MAGNITUDES)]).fixed()
DTYPES = ["bool", "uint8", "int32", "int64", "bfloat16", "float32", "float64"]
INTEGERS, FLOATS = DTYPES[1:4], DTYPES[4:]
