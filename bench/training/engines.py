"""What every engine has in common: its settings, a check of its losses, and a timer."""

import ctypes
import importlib
import itertools
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rbm_workloads import RbmWorkload
from workloads import Workload

# Each engine's module and class. An engine's process imports no other engine.
ENGINES = {
    "fuselet": ("engine_fuselet", "Fuselet"),
    "torch": ("engine_torch", "Eager"),
    "torch-nhwc": ("engine_torch", "ChannelsLast"),
    "torch-compile": ("engine_torch", "Compiled"),
    "torch-graphs": ("engine_torch", "ReduceOverhead"),
    "jax": ("engine_jax", "Jax"),
}
RBM_ENGINES = {
    "fuselet": ("rbm_fuselet", "Fuselet"),
    "torch": ("rbm_torch", "Eager"),
    "torch-compile": ("rbm_torch", "Compiled"),
    "torch-graphs": ("rbm_torch", "Graphed"),
    "jax": ("rbm_jax", "Jax"),
    "jax-rbg": ("rbm_jax", "JaxRbg"),
    "sklearn": ("rbm_sklearn", "Sklearn"),
}

# Seconds before each turn, for the last engine's threads to stop spinning. OpenMP's go on for some 20 ms.
PAUSE = {"cpu": 0.05, "cuda": 0.0}


def clock(device: str, threads: int | None) -> Callable[[], float]:
    """One thread is timed by its CPU time, which other work on the machine disturbs far less."""
    return time.process_time if (device, threads) == ("cpu", 1) else time.perf_counter


def pause(device: str, threads: int | None) -> float:
    """One thread leaves no others spinning."""
    return 0 if threads == 1 else PAUSE[device]


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    precision: str = "float32"
    threads: int | None = None


class Engine(ABC):
    """Trains one workload."""

    batches: Sequence[tuple[Any, Any]]

    @abstractmethod
    def step(self, images: Any, companions: Any) -> Any:
        """One update from a batch in host memory. Returns the loss."""

    @abstractmethod
    def finish(self) -> None:
        """Waits for all pending work."""

    @abstractmethod
    def set_dropout(self, enabled: bool) -> None: ...

    @abstractmethod
    def gpu_name(self) -> str: ...

    def first_losses(self, count: int) -> list[float]:
        """Dropout is off meanwhile, because every engine has its own random numbers."""
        self.set_dropout(False)
        losses = [self.step(*batch).item() for batch in self.batches[:count]]
        self.set_dropout(True)
        return losses

    def seconds_per_step(self, count: int) -> float:
        self.batches = [*self.batches[1:], self.batches[0]]
        start = time.perf_counter()
        for batch in itertools.islice(itertools.cycle(self.batches), count):
            self.step(*batch)
        self.finish()
        return (time.perf_counter() - start) / count

    def warm_up(self) -> tuple[list[float], float]:
        """Returns the first losses and a rough time for a step."""
        losses = self.first_losses(3)
        estimate = self.seconds_per_step(1)
        for _ in range(2):
            estimate = self.seconds_per_step(max(1, min(20, int(0.05 / estimate))))
        return losses, estimate


def engines_for(workload: Workload | RbmWorkload) -> dict[str, tuple[str, str]]:
    if isinstance(workload, Workload):
        return ENGINES
    suits_sklearn = (workload.task, workload.sweeps) == ("pcd", 1)
    return {name: place for name, place in RBM_ENGINES.items() if name != "sklearn" or suits_sklearn}


def engine_class(name: str, engines: dict[str, tuple[str, str]] = ENGINES) -> Any:
    module, attribute = engines[name]
    return getattr(importlib.import_module(module), attribute)


def keep_freed_memory() -> None:
    """Spares a peer the page faults that glibc causes by returning large blocks to the system."""
    trim_threshold, mmap_max = -1, -4  # From malloc.h.
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def make_engine(name: str, workload: Workload | RbmWorkload, settings: Settings) -> Engine:
    if settings.threads:
        # JAX has no thread setting: it follows the affinity mask.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: settings.threads])
    if name != "fuselet":
        keep_freed_memory()
    return engine_class(name, engines_for(workload))(workload, settings)
