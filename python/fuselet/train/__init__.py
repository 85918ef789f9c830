"""Trainers, the loop that they share, and the folders that their runs leave."""

from fuselet.train.base import BaseTrainer, Batch
from fuselet.train.callbacks import Callback
from fuselet.train.history import History
from fuselet.train.runs import Run, load_run
from fuselet.train.supervised import Trainer

__all__ = ["BaseTrainer", "Batch", "Callback", "History", "Run", "Trainer", "load_run"]
