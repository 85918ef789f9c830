"""Gives each batch random numbers of its own, so that it does not matter when or where it is made."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fuselet import _core
from fuselet._core import Generator
from fuselet._random import keeping_stream


def mix(*parts: int | str) -> int:
    """A 63-bit seed that depends on every part, and is the same in every process."""
    from hashlib import blake2b

    return int.from_bytes(blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest()) >> 1


def draw_seed(generator: Generator | None = None) -> int:
    """Takes a seed from a generator's stream without evaluating anything."""
    generator = generator or _core.default_generator
    seed = mix(*generator.get_state().tolist())
    _core.rand(1, generator=generator)
    return seed


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators of Fuselet, Python and NumPy for one block, and then puts them back."""
    import random

    import numpy as np

    pythons, numpys = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with keeping_stream():
            _core.manual_seed(seed)
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
