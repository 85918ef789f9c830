"""Restricted Boltzmann machines: what is timed, on which data, and from which parameters."""

import math
import os
from dataclasses import dataclass, field, replace

import numpy as np

LEARNING_RATE = 0.01
SIDE = 28


@dataclass(frozen=True)
class RbmWorkload:
    """`task` is "pcd" (an update by plain SGD), "gibbs" (sampling alone) or "ais" (an estimate of log Z)."""

    task: str
    sweeps: int
    cpu_target: float
    gpu_target: float
    batch_size: int = 100  # Also the number of chains.
    shape: tuple[int, int] = (SIDE * SIDE, 500)
    units: tuple[str, str] = ("bernoulli", "bernoulli")
    data: str = "digits"  # With a partly trained model. "grey" and "bits" are noise, with random weights.
    arrays: dict[str, np.ndarray] = field(default_factory=dict, compare=False)

    @property
    def operations(self) -> int:
        """Of dense products: two a sweep, and in an update one for the data and two for the statistics."""
        return 2 * self.batch_size * math.prod(self.shape) * (2 * self.sweeps + 3 * (self.task == "pcd"))

    def prepared(self) -> "RbmWorkload":
        """With the samples and the parameters that all engines start from."""
        random, (visible, hidden) = np.random.default_rng(0), self.shape
        if self.data == "digits":
            samples = digits(10_000)
            arrays = partly_trained(samples, hidden)
        else:
            samples = random.random((16 * self.batch_size, visible), np.float32)
            samples = samples if self.data == "grey" else in_range(samples, self.units[0])
            weight = random.standard_normal(self.shape, np.float32) / math.sqrt(2 * (visible + hidden))
            arrays = {"weight": weight, "visible_bias": 0 * weight[:, 0], "hidden_bias": 0 * weight[0]}
        batches = samples[: 16 * self.batch_size]
        return replace(self, arrays={**arrays, "batches": batches.reshape(-1, self.batch_size, visible)})


CATEGORIES = 4

RBM_WORKLOADS = {
    "pcd1": RbmWorkload("pcd", 1, 2.5, 3.0),
    "pcd25": RbmWorkload("pcd", 25, 4.0, 3.0),
    "ais": RbmWorkload("ais", 200, 4.0, 3.0),
}

# Timed only when they are named.
OTHER_RBM_WORKLOADS = {
    "pcd1-small": RbmWorkload("pcd", 1, 1.0, 1.0, 10, (SIDE * SIDE, 256)),
    "pcd5-odd": RbmWorkload("pcd", 5, 1.0, 1.0, 333, (SIDE * SIDE, 1111)),
    "pcd1-dense": RbmWorkload("pcd", 1, 1.0, 1.0, data="grey"),
    "pcd1-large": RbmWorkload("pcd", 1, 1.0, 1.0, shape=(4096, 4096), data="bits"),
    "gibbs-large": RbmWorkload("gibbs", 4, 1.0, 1.0, shape=(4096, 4096), data="bits"),
    "gibbs-tiny": RbmWorkload("gibbs", 10, 1.0, 1.0, 2000, (30, 12), data="bits"),
    "gibbs-one": RbmWorkload("gibbs", 100, 1.0, 1.0, 1),
    "gibbs-spin": RbmWorkload("gibbs", 10, 1.0, 1.0, units=("spin", "spin"), data="bits"),
    "gibbs-gaussian": RbmWorkload("gibbs", 10, 1.0, 1.0, units=("gaussian", "bernoulli"), data="bits"),
    "gibbs-relu": RbmWorkload("gibbs", 10, 1.0, 1.0, units=("gaussian", "relu"), data="bits"),
    "gibbs-categorical": RbmWorkload("gibbs", 10, 1.0, 1.0, units=("categorical", "bernoulli"), data="bits"),
}


def in_range(uniform: np.ndarray, units: str) -> np.ndarray:
    if units == "categorical":
        sites = uniform.reshape(len(uniform), -1, CATEGORIES).argmax(2)
        return np.eye(CATEGORIES, dtype=np.float32)[sites].reshape(uniform.shape)
    return np.where(uniform > 0.5, 1, -1 if units == "spin" else 0).astype(np.float32)


def digits(count: int) -> np.ndarray:
    """Binary MNIST from the folder that the variable MNIST names. Without it, ten wobbly shapes."""
    if folder := os.environ.get("MNIST"):
        import fuselet

        images, _ = next(iter(fuselet.data.DataLoader(fuselet.data.load(folder), count)))
        return (images.flatten(1) > 0.5).float().numpy()
    random = np.random.default_rng(0)
    corners = random.uniform(6, SIDE - 6, (10, 5, 2))[np.arange(count) % 10] + random.normal(
        0, 1.5, (count, 5, 2)
    )
    path = np.linspace(corners[:, :-1], corners[:, 1:], 20).clip(0, SIDE - 3).astype(int)
    images = np.zeros((count, SIDE, SIDE), np.float32)
    for down, across in np.ndindex(2, 3):
        images[np.arange(count)[:, None], path[..., 0] + down, path[..., 1] + across] = 1
    return images.reshape(count, -1)


def partly_trained(samples: np.ndarray, hidden: int) -> dict[str, np.ndarray]:
    """A model after a thousand updates."""
    import fuselet

    fuselet.manual_seed(0)
    rbm = fuselet.boltzmann.RBM(samples.shape[1], hidden)
    trainer = fuselet.RBMTrainer(rbm, lr=0.05)
    for batch in 10 * np.split(samples, 100):
        trainer.step(batch)
    return {name: tensor.numpy() for name, tensor in rbm.state_dict().items()}
