"""PyTorch's paths to the layers, such as `nn.modules.batchnorm._BatchNorm`."""

import sys as _sys
from collections.abc import Iterable as _Iterable
from functools import partial as _partial

from fuselet import nn as _nn
from fuselet._submodules import add_submodules as _add_submodules
from fuselet.nn import *  # noqa: F403


def _repeated(count: int, value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, _Iterable) else (value,) * count


_single, _pair, _triple = (_partial(_repeated, count) for count in (1, 2, 3))

del utils  # noqa: F821  Here, that name is for the three functions above.
_SAME = ("activation", "batchnorm", "conv", "dropout", "linear", "loss", "module", "normalization", "pooling")
_add_submodules(
    __name__,
    **{name: getattr(_nn, name) for name in _SAME},
    container=_nn.containers,
    rnn=_nn.recurrent,
    utils=_sys.modules[__name__],
)
