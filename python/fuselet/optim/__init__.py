"""Optimizers. `step()` is where a training step is evaluated."""

from fuselet._signatures import name_wrong_types
from fuselet.optim import lr_scheduler, swa_utils
from fuselet.optim.adam import Adam, AdamW
from fuselet.optim.adam_variants import Adamax, NAdam, RAdam
from fuselet.optim.adaptive import Adadelta, Adagrad, RMSprop
from fuselet.optim.lbfgs import LBFGS
from fuselet.optim.newton import Newton
from fuselet.optim.optimizer import Optimizer
from fuselet.optim.sgd import SGD

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Newton",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
    "swa_utils",
]

name_wrong_types(globals())
