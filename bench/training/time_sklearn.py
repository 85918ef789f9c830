"""Times `BernoulliRBM.fit` beside scikit-learn's on binary MNIST (LeCun, Cortes and Burges).

python bench/training/time_sklearn.py FOLDER

Each turn fits a new model. By default the data is float32, in which scikit-learn is fastest.
"""

import argparse
import statistics
import time

import numpy as np
from sklearn import neural_network

import fuselet as fl
from fuselet.interop.sklearn import BernoulliRBM
from report import cpu_name, print_table

CASES = {"default": ({}, 8), "large": ({"n_components": 500, "batch_size": 100}, 5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="holds MNIST's IDX files")
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--passes", type=int, default=10, help="n_iter, whose default is 10")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    pixels = fl.data.load(options.folder).tensors[0].numpy()[: options.rows]
    X = (pixels.reshape(len(pixels), -1) > 127).astype(options.dtype)

    table = []
    for name in options.case or CASES:
        arguments, target = CASES[name]
        seconds: tuple[list[float], ...] = [], []
        scores: tuple[list[float], ...] = [], []
        for turn in range(options.turns):
            for side, kind in enumerate((BernoulliRBM, neural_network.BernoulliRBM)):
                time.sleep(0.2)  # The other library's threads stop spinning.
                start = time.perf_counter()
                rbm = kind(n_iter=options.passes, random_state=turn, **arguments).fit(X)
                seconds[side].append(time.perf_counter() - start)
                scores[side].append(np.mean(rbm.score_samples(X[:2000])))
        ours, theirs = map(statistics.median, seconds)
        quality = " / ".join(f"{statistics.mean(side):.0f}" for side in scores)
        table.append([name, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}x", f"{target}x", quality])
    print(cpu_name())
    print_table(["", "Fuselet, s", "scikit-learn, s", "Speed-up", "Target", "Pseudo-likelihoods"], table)


if __name__ == "__main__":
    main()
