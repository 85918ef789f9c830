"""What the engines of the RBM workloads have in common."""

from abc import abstractmethod
from typing import Any

import numpy as np

from engines import Engine, Settings
from rbm_workloads import RbmWorkload

STEPS_BEFORE_A_CHECK = 8


class RbmEngine(Engine):
    """Its `step` returns the visible states for "gibbs", and log Z for "ais"."""

    def __init__(self, workload: RbmWorkload, settings: Settings) -> None:
        self.workload, self.settings, self.arrays = workload, settings, workload.arrays
        self.batches = [(self.host_tensor(batch), None) for batch in self.arrays["batches"]]

    def host_tensor(self, array: np.ndarray) -> Any:
        return array

    def to_numpy(self, tensor: Any) -> np.ndarray:
        return np.asarray(tensor)

    @abstractmethod
    def weight(self) -> Any: ...

    def set_dropout(self, enabled: bool) -> None:
        pass

    def first_losses(self, count: int) -> list[float]:
        """Every engine has its own random numbers, so this is one figure that hardly depends on them."""
        weight, task = self.arrays["weight"], self.workload.task
        if task == "ais":
            return [float(self.step(*self.batches[0]))]
        batches = self.batches[:STEPS_BEFORE_A_CHECK]
        if task == "gibbs":
            visible = np.vstack([self.to_numpy(self.step(*batch)) for batch in batches])
            return [float(np.square(visible @ weight).mean())]
        for batch in batches:
            self.step(*batch)
        return [float(np.abs(self.to_numpy(self.weight()) - weight).mean())]
