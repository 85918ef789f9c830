"""Scores that accumulate over batches on the device, and are read once at the end."""

from __future__ import annotations

import re

from fuselet._signatures import name_wrong_types
from fuselet.metrics.classification import F1, Accuracy, ConfusionMatrix, IoU, Precision, Recall
from fuselet.metrics.metric import Mean, MeanAbsoluteError, MeanSquaredError, Metric

__all__ = [
    "F1",
    "Accuracy",
    "ConfusionMatrix",
    "IoU",
    "Mean",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "Metric",
    "Precision",
    "Recall",
    "get",
]

_BY_NAME = {
    kind.name: kind
    for kind in (Accuracy, Precision, Recall, F1, IoU, ConfusionMatrix, MeanSquaredError, MeanAbsoluteError)
}


def get(metric: str | Metric) -> Metric:
    """A new metric from its name, such as "f1" or "top_5_accuracy". A `Metric` is returned as it is."""
    if isinstance(metric, Metric):
        return metric
    if not isinstance(metric, str):
        raise TypeError(f"expected a Metric or the name of one, but got {metric!r}")
    if top := re.fullmatch(r"top_(\d+)_accuracy", metric):
        return Accuracy(top_k=int(top[1]))
    if metric not in _BY_NAME:
        raise ValueError(f"unknown metric '{metric}'; choose from {', '.join(_BY_NAME)}, top_K_accuracy")
    return _BY_NAME[metric]()


name_wrong_types(globals())
