"""Times the estimators beside scikit-learn's on binary MNIST (LeCun, Cortes and Burges).

python bench/training/time_sklearn.py FOLDER

Each turn fits a new model. By default the data is float32, in which scikit-learn is fastest. The score is an
RBM's pseudo-likelihood, or a classifier's accuracy in percent on its training set.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

import fuselet as fl
from fuselet.interop.sklearn import BernoulliRBM, Classifier
from report import cpu_name, print_table

Pair = tuple[Any, Any]


def machines(**sizes: int) -> Callable[[int], Pair]:
    return lambda passes: (
        BernoulliRBM(n_iter=passes, **sizes),
        neural_network.BernoulliRBM(n_iter=passes, **sizes),
    )


def classifiers(passes: int) -> Pair:
    """With scikit-learn's default sizes and rate."""
    return Classifier(epochs=passes, batch_size=200, learning_rate=1e-3), neural_network.MLPClassifier(
        max_iter=passes
    )


CASES = {
    "default": (machines(), "8x"),
    "large": (machines(n_components=500, batch_size=100), "5x"),
    "classifier": (classifiers, ""),
}


def score(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    return np.mean(model.score_samples(X)) if hasattr(model, "score_samples") else 100 * model.score(X, y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="holds MNIST's IDX files")
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--passes", type=int, default=10, help="over the data")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    pixels, y = (tensor.numpy()[: options.rows] for tensor in fl.data.load(options.folder).tensors)
    X = (pixels.reshape(len(pixels), -1) > 127).astype(options.dtype)

    table = []
    for name in options.case or CASES:
        make, target = CASES[name]
        seconds: tuple[list[float], ...] = [], []
        scores: tuple[list[float], ...] = [], []
        for turn in range(options.turns):
            for side, model in enumerate(make(options.passes)):
                time.sleep(0.2)  # The other library's threads stop spinning.
                start = time.perf_counter()
                model.set_params(random_state=turn).fit(X, y)
                seconds[side].append(time.perf_counter() - start)
                scores[side].append(score(model, X[:2000], y[:2000]))
        ours, theirs = map(statistics.median, seconds)
        quality = " / ".join(f"{statistics.mean(side):.0f}" for side in scores)
        table.append([name, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}x", target, quality])
    print(cpu_name())
    print_table(["", "Fuselet, s", "scikit-learn, s", "Speed-up", "Target", "Scores"], table)


if __name__ == "__main__":
    main()
