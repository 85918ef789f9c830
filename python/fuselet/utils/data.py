"""The names of `fuselet.data`, under PyTorch's paths."""

import sys as _sys

from fuselet._submodules import add_submodules as _add_submodules
from fuselet.data import *  # noqa: F403

_add_submodules(
    __name__, **dict.fromkeys(("dataloader", "dataset", "distributed", "sampler"), _sys.modules[__name__])
)
