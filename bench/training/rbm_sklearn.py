"""scikit-learn's BernoulliRBM, which knows only persistent chains of one sweep."""

from typing import Any

import numpy as np
import sklearn
from scipy.special import expit
from sklearn.neural_network import BernoulliRBM

from engines import Settings
from rbm_engine import RbmEngine
from rbm_workloads import LEARNING_RATE, RbmWorkload


class Sklearn(RbmEngine):
    def __init__(self, workload: RbmWorkload, settings: Settings) -> None:
        super().__init__(workload, settings)
        self.rbm = rbm = BernoulliRBM(
            workload.shape[1], learning_rate=LEARNING_RATE, batch_size=workload.batch_size
        )
        rbm.components_ = self.arrays["weight"].copy().T
        rbm.intercept_visible_ = self.arrays["visible_bias"].copy()
        rbm.intercept_hidden_ = self.arrays["hidden_bias"].copy()
        self.random = np.random.RandomState(0)
        means = expit(self.arrays["batches"][0] @ self.arrays["weight"] + rbm.intercept_hidden_)
        rbm.h_samples_ = (self.random.uniform(size=means.shape) < means).astype(np.float32)
        sklearn.set_config(assume_finite=True)

    def weight(self) -> Any:
        return self.rbm.components_.T

    def step(self, images: Any, companions: Any) -> Any:
        # What `fit` does with each batch. `partial_fit` would also check it.
        return self.rbm._fit(images, self.random)

    def finish(self) -> None:
        pass

    def gpu_name(self) -> str:
        return "no GPU"
