"""Schedules for the learning rate. A new rate is only an argument of the step's plan, so it costs nothing."""

from fuselet.optim.lr_scheduler.cyclic import CosineAnnealingLR, CosineAnnealingWarmRestarts, OneCycleLR
from fuselet.optim.lr_scheduler.decay import (
    ConstantLR,
    ExponentialLR,
    InverseTimeLR,
    LinearLR,
    MultiStepLR,
    StepLR,
)
from fuselet.optim.lr_scheduler.plateau import ReduceLROnPlateau
from fuselet.optim.lr_scheduler.schedule import LambdaLR, LRScheduler, SequentialLR

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "InverseTimeLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_LRScheduler = LRScheduler  # Its older name, which many schedules still subclass.
