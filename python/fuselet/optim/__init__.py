"""Optimizers. `step()` is where a training step is evaluated."""

from fuselet.optim import lr_scheduler
from fuselet.optim.adam import Adam, AdamW
from fuselet.optim.optimizer import Optimizer
from fuselet.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
