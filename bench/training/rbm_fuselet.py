"""Fuselet's RBM and its trainer, set to the peers' algorithm."""

from typing import Any

import numpy as np

import fuselet
from engines import Settings
from rbm_engine import RbmEngine
from rbm_workloads import CATEGORIES, LEARNING_RATE, RbmWorkload


class Fuselet(RbmEngine):
    def __init__(self, workload: RbmWorkload, settings: Settings) -> None:
        super().__init__(workload, settings)
        if settings.threads:
            fuselet.set_num_threads(settings.threads)
        (visible, hidden), categories = workload.shape, None
        if workload.units[0] == "categorical":
            visible, categories = visible // CATEGORIES, CATEGORIES
        self.rbm = fuselet.boltzmann.RBM(visible, hidden, *workload.units, categories=categories)
        self.rbm.load_state_dict({name: fuselet.tensor(x) for name, x in self.arrays.items()}, strict=False)
        self.rbm.to(settings.device)
        self.trainer = fuselet.RBMTrainer(
            self.rbm,
            "pcd",
            workload.sweeps,
            LEARNING_RATE,
            chains=workload.batch_size,
            centering=False,
            init_biases=False,
            check_data=False,
        )

    def host_tensor(self, array: np.ndarray) -> Any:
        return fuselet.from_numpy(array)

    def to_numpy(self, tensor: Any) -> np.ndarray:
        return tensor.numpy(force=True)

    def weight(self) -> Any:
        return self.rbm.weight

    def step(self, images: Any, companions: Any) -> Any:
        workload = self.workload
        if workload.task == "pcd":
            return self.trainer.step(images)
        if workload.task == "ais":
            return self.rbm.log_partition("ais", steps=workload.sweeps, chains=workload.batch_size).value
        visible, _ = self.rbm.sweep([images.to(self.settings.device), None], workload.sweeps)
        fuselet.evaluate()
        return visible

    def finish(self) -> None:
        fuselet.synchronize()

    def gpu_name(self) -> str:
        return fuselet.cuda.get_device_name()
