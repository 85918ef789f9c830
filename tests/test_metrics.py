import math

import numpy as np
import pytest
from sklearn import metrics as reference

import fuselet as fl
from fuselet import metrics

SCORES = {"precision": "precision", "recall": "recall", "f1": "f1", "iou": "jaccard"}


def batches(shape):
    """Of six classes, 4 is never a target, 3 is never predicted, and 5 is neither."""
    random = np.random.default_rng(0)
    logits = random.standard_normal((30, 6, *shape), np.float32)
    logits[:, [3, 5]] -= 100
    return logits, random.choice([0, 1, 2, 3, -100], (30, *shape))


def score(metric, outputs, targets, device="cpu"):
    for part in (slice(0, 7), slice(7, None)):
        metric.update(fl.tensor(outputs[part], device=device), fl.tensor(targets[part], device=device))
    result = metric.compute()
    return result.numpy() if fl.is_tensor(result) else result


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
@pytest.mark.parametrize("kind", [metrics.Precision, metrics.Recall, metrics.F1, metrics.IoU])
def test_class_scores_of_pixels_match_scikit_learns(kind, average):
    logits, labels = batches((2, 3))
    kept = labels != -100
    expected = getattr(reference, f"{SCORES[kind.name]}_score")(
        labels[kept],
        logits.argmax(1)[kept],
        labels=None if average else range(6),
        average=average,
        zero_division=0,
    )
    assert score(kind(average=average), logits, labels) == pytest.approx(expected)
    assert score(kind(6, average), logits.argmax(1), labels) == pytest.approx(expected)


def test_accuracy_and_confusion_match_scikit_learns(device):
    logits, labels = batches(())
    truth, scores = labels[labels >= 0], logits[labels >= 0]
    for name, k in [("accuracy", 1), ("top_3_accuracy", 3)]:
        expected = reference.top_k_accuracy_score(truth, scores, k=k, labels=range(6))
        assert score(metrics.get(name), logits, labels, device) == pytest.approx(expected)
    expected = reference.confusion_matrix(truth, scores.argmax(1), labels=range(6))
    assert np.array_equal(score(metrics.ConfusionMatrix(), logits, labels, device), expected)


@pytest.mark.parametrize("shapes", [((-1,), (-1,)), ((-1, 1), (-1,)), ((-1, 1), (-1, 1))])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_one_logit_is_a_binary_classifier(shapes, dtype):
    logits, labels = np.arange(-4.0, 6.0), np.array([0, 1, 0, 0, 1, 1, 0, 1, 1, 1])
    given = logits.reshape(shapes[0]), labels.astype(dtype).reshape(shapes[1])
    assert score(metrics.Accuracy(), *given) == pytest.approx(0.7)
    assert score(metrics.F1(average="binary"), *given) == pytest.approx(
        reference.f1_score(labels, logits > 0)
    )


def test_ties_and_nan_earn_no_free_hits_and_soft_targets_count_by_their_largest():
    labels = np.arange(12) % 4
    assert score(metrics.Accuracy(2), np.zeros((12, 4)), labels) == 0.5
    assert score(metrics.Accuracy(), np.full((12, 4), math.nan), labels) == 0
    assert score(metrics.Accuracy(), np.eye(4)[labels % 2], np.eye(4)[labels] * 0.9) == 0.5


def test_means_weigh_batches_by_their_size():
    outputs, targets = np.arange(10.0), np.ones(10)
    assert score(metrics.get("mse"), outputs, targets) == pytest.approx(20.5)
    assert score(metrics.get("mae"), outputs, targets) == pytest.approx(3.7)
    mean = metrics.Mean()
    mean.update(fl.tensor(1.0), 3), mean.update(fl.tensor([4.0, 8.0]))
    assert mean.compute() == 3


def test_an_update_runs_nothing_and_a_bad_batch_loses_nothing():
    metric, logits = metrics.F1(), fl.eye(3, requires_grad=True)
    fl.evaluate()
    before = fl.statistics()["plans_run"]
    metric.update(logits, fl.arange(3))
    assert (fl.statistics()["plans_run"], metric.totals.requires_grad) == (before, False)
    assert metric.compute() == 1
    with pytest.raises(IndexError, match="3"):
        metric.update(logits, fl.arange(3) + 1), metric.compute()
    assert metric.compute() == 1
    metric.reset()
    with pytest.raises(RuntimeError, match="no update"):
        metric.compute()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Accuracy().update(fl.ones(4, 3), fl.ones(4, 1).long())", r"\(4, 3\).*\(4, 1\)"),
        ("Accuracy().update(fl.ones(4, 3), fl.ones(4))", "float32 target"),
        ("Accuracy(2).update(fl.ones(4).long(), fl.ones(4).long())", "a logit for each class"),
        ("F1().update(fl.ones(4).long(), fl.ones(4).long())", "num_classes"),
        ("IoU(5).update(fl.ones(4, 3), fl.ones(4).long())", "num_classes=5"),
        ("Recall(average='mean')", "mean"),
        ("get('auc')", "choose from accuracy"),
    ],
)
def test_misuse_is_named(source, message):
    with pytest.raises(ValueError, match=message):
        eval(source, vars(metrics) | {"fl": fl})


def test_a_mean_takes_numbers_and_a_weight_for_each_value():
    mean = metrics.Mean()
    mean.update(fl.tensor([1.0, 4.0]), fl.tensor([3.0, 1.0], requires_grad=True))
    assert (mean.compute(), mean.totals.requires_grad) == (1.75, False)
    mean.update(5.5, fl.tensor(2))
    assert mean.compute() == 3
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        mean.update(fl.ones(3), fl.ones(2))


def test_labels_of_minus_one_are_not_scored_as_mistakes_of_one_logit():
    with pytest.raises(IndexError, match="-1"):
        score(metrics.Accuracy(), np.array([-2.0, 3.0] * 5), np.array([-1, 1] * 5))
    assert score(metrics.Accuracy(ignore_index=-1), np.array([2.0, 3.0] * 5), np.array([-1, 1] * 5)) == 1
