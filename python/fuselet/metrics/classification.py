"""Scores of a classifier, for whole examples or for each pixel.

`output` is one of: logits (N, C, ...); one logit for each target, which predicts class 1 if positive; integer
labels. `target` holds labels (N, ...), or probabilities (N, C, ...) whose largest is taken as the label.
"""

from __future__ import annotations

from typing import Literal

from fuselet import _core
from fuselet._core import Tensor, where
from fuselet._counts import positive, require_counts
from fuselet.metrics.metric import Metric, Ratio, fraction

Average = Literal["macro", "micro", "weighted", "binary"] | None


class Accuracy(Ratio):
    """The share of targets that are among the `top_k` highest logits. A tie goes to the lower class."""

    name = "accuracy"

    def __init__(self, top_k: int = 1, ignore_index: int = -100) -> None:
        self.top_k = positive("top_k", top_k)
        self.ignore_index = ignore_index
        if top_k > 1:
            self.name = f"top_{top_k}_accuracy"

    def _count(self, output: Tensor, target: Tensor) -> Tensor:
        output, labels, classes = _lined_up(self.name, output, target)
        counted = labels != self.ignore_index
        if classes is not None:
            labels = _in_range(where(counted, labels, 0), classes)
        if output.ndim > labels.ndim:
            right = _rank(output, labels) < self.top_k
        elif self.top_k == 1:
            right = output == labels
        else:
            raise ValueError(f"{self.name} needs a logit for each class, but got shape {output.shape}")
        return fraction((right & counted).sum(), counted.sum())


class _ClassCounts(Metric):
    def __init__(self, num_classes: int | None = None, ignore_index: int = -100) -> None:
        """`num_classes` is needed only where the outputs are labels."""
        require_counts(num_classes=num_classes)
        self.num_classes = num_classes
        self.ignore_index = ignore_index

    def _count(self, output: Tensor, target: Tensor) -> Tensor:
        output, labels, classes = _lined_up(self.name, output, target)
        if (classes := classes or self.num_classes) is None:
            raise ValueError(f"{self.name}: outputs that are labels need num_classes")
        if self.num_classes not in (None, classes):
            raise ValueError(f"{self.name}: num_classes={self.num_classes}, but the output has {classes}")
        predicted = (output.argmax(1) if output.ndim > labels.ndim else output).flatten()
        counted = (labels != self.ignore_index).flatten()
        predicted, labels = (_in_range(where(counted, x, 0), classes) for x in (predicted, labels.flatten()))
        return self._tally(predicted, labels, counted, classes)

    def _tally(self, predicted: Tensor, labels: Tensor, counted: Tensor, classes: int) -> Tensor:
        raise NotImplementedError


class ConfusionMatrix(_ClassCounts):
    """Row i, column j counts the targets of class i that were predicted as class j."""

    name = "confusion_matrix"

    def _tally(self, predicted: Tensor, labels: Tensor, counted: Tensor, classes: int) -> Tensor:
        return _histogram(labels * classes + predicted, counted, classes * classes).reshape(classes, classes)

    def _score(self, totals: Tensor) -> Tensor:
        return totals.clone()


class _PerClass(_ClassCounts):
    """A fraction for each class, from its hits, its predictions and its targets. 0 / 0 counts as 0.

    `average` is scikit-learn's: "macro" over the classes that were predicted or present, "micro" of the
    summed counts, "weighted" by the targets, "binary" for class 1 alone, or None for a tensor of all classes.
    """

    def __init__(
        self, num_classes: int | None = None, average: Average = "macro", ignore_index: int = -100
    ) -> None:
        if average not in ("macro", "micro", "weighted", "binary", None):
            raise ValueError(
                f"average must be 'macro', 'micro', 'weighted', 'binary' or None, but got {average!r}"
            )
        super().__init__(num_classes, ignore_index)
        self.average = average

    def _denominator(self, hits: Tensor, predictions: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def _tally(self, predicted: Tensor, labels: Tensor, counted: Tensor, classes: int) -> Tensor:
        if self.average == "binary" and classes != 2:
            raise ValueError(f"{self.name}: average='binary' needs 2 classes, but there are {classes}")
        rows = (labels, counted & (predicted == labels)), (predicted, counted), (labels, counted)
        return _core.stack([_histogram(bins, chosen, classes) for bins, chosen in rows])

    def _score(self, totals: Tensor) -> float | Tensor:
        hits, predictions, targets = (totals.sum(1) if self.average == "micro" else totals).double()
        scores = where(hits > 0, hits / self._denominator(hits, predictions, targets), 0)
        if self.average is None:
            return scores
        if self.average == "binary":
            return float(scores[1])
        weights = targets if self.average == "weighted" else (predictions + targets).sign()
        return float((scores * weights).sum() / weights.sum())


class Precision(_PerClass):
    name = "precision"

    def _denominator(self, hits: Tensor, predictions: Tensor, targets: Tensor) -> Tensor:
        return predictions


class Recall(_PerClass):
    name = "recall"

    def _denominator(self, hits: Tensor, predictions: Tensor, targets: Tensor) -> Tensor:
        return targets


class F1(_PerClass):
    name = "f1"

    def _denominator(self, hits: Tensor, predictions: Tensor, targets: Tensor) -> Tensor:
        return (predictions + targets) / 2


class IoU(_PerClass):
    """Intersection over union, or the Jaccard index."""

    name = "iou"

    def _denominator(self, hits: Tensor, predictions: Tensor, targets: Tensor) -> Tensor:
        return predictions + targets - hits


def _lined_up(name: str, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor, int | None]:
    """Logits with a class axis, or else predicted labels; the true labels; the classes of `output`."""
    soft = target.dtype.is_floating_point
    if not output.dtype.is_floating_point:
        if output.shape == target.shape:
            return output.long(), target.long(), None
    elif output.ndim > 1 and output.shape[1] > 1 and (soft or output.shape != target.shape):
        if soft and output.shape == target.shape:
            return output, target.argmax(1), output.shape[1]
        if not soft and target.shape == output.shape[:1] + output.shape[2:]:
            return output, target.long(), output.shape[1]
    elif target.shape in (output.shape, output.shape[:1] + output.shape[2:]):
        return (output > 0).long().reshape(target.shape), (target.round() if soft else target).long(), 2
    raise ValueError(
        f"{name}: a {output.dtype!r} output of shape {output.shape} does not fit "
        f"a {target.dtype!r} target of shape {target.shape}"
    )


def _in_range(labels: Tensor, classes: int) -> Tensor:
    return _core._checked_labels("metric", labels, classes)


def _rank(logits: Tensor, labels: Tensor) -> Tensor:
    """How many classes come before the label's. NaN comes before everything, so it is never a hit."""
    labels = labels.unsqueeze(1)
    own = logits.gather(1, labels)
    classes = _core.arange(logits.shape[1], device=logits.device).reshape(-1, *[1] * (logits.ndim - 2))
    return (~where(classes < labels, logits < own, logits <= own)).sum(1)


def _histogram(bins: Tensor, counted: Tensor, size: int) -> Tensor:
    return _core.zeros(size, dtype=_core.int64, device=bins.device).scatter_add(0, bins, counted.long())
