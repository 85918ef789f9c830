"""An RBM in PyTorch: eager, with its pieces compiled, and with a whole step in one CUDA graph."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from engines import Settings
from rbm_engine import RbmEngine
from rbm_workloads import CATEGORIES, LEARNING_RATE, RbmWorkload

torch.set_flush_denormal(True)


def draw(units: str, fields: Tensor) -> Tensor:
    if units == "gaussian":
        return fields + torch.randn_like(fields)
    uniform = torch.rand_like(fields)
    if units == "relu":
        return fields - torch.special.ndtri((1 - uniform) * torch.special.ndtr(fields))
    if units == "categorical":
        scores = (fields - uniform.log_().neg_().log_()).unflatten(1, (-1, CATEGORIES))
        return one_hot(scores.argmax(2), CATEGORIES).flatten(1).float()
    return (
        uniform.lt_(fields.sigmoid()) if units == "bernoulli" else 2 * uniform.lt_((2 * fields).sigmoid()) - 1
    )


class Eager(RbmEngine):
    def __init__(self, workload: RbmWorkload, settings: Settings) -> None:
        super().__init__(workload, settings)
        if settings.threads:
            torch.set_num_threads(settings.threads)
        placed = {name: torch.tensor(array, device=settings.device) for name, array in self.arrays.items()}
        self.w, self.a, self.b = placed["weight"], placed["visible_bias"], placed["hidden_bias"]
        self.chains = draw("bernoulli", torch.addmm(self.b, placed["batches"][0], self.w))
        if workload.task == "ais":
            self.base = [placed[f"offset_{layer}"].logit(1e-4) for layer in (0, 1)]
            self.betas = torch.linspace(0, 1, workload.sweeps + 1, device=settings.device)
            self.beta_pairs = [pair.clone() for pair in self.betas.unfold(0, 2, 1)]
        for piece in ("down_and_up", "up_and_down", "descend", "anneal"):
            setattr(self, piece, self.compile(getattr(self, piece)))

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def host_tensor(self, array: np.ndarray) -> Any:
        tensor = torch.tensor(array)
        return tensor.pin_memory() if self.settings.device == "cuda" else tensor

    def to_numpy(self, tensor: Any) -> np.ndarray:
        return tensor.cpu().numpy()

    def weight(self) -> Any:
        return self.w

    def down_and_up(self, h: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        v = draw("bernoulli", torch.addmm(self.a, h, self.w.T))
        means = torch.addmm(self.b, v, self.w).sigmoid_()
        return v, means, torch.rand_like(means).lt_(means)

    def up_and_down(self, v: Tensor) -> Tensor:
        h = draw(self.workload.units[1], torch.addmm(self.b, v, self.w))
        return draw(self.workload.units[0], torch.addmm(self.a, h, self.w.T))

    def descend(self, data: Tensor, v: Tensor, means: Tensor) -> None:
        rate = LEARNING_RATE / len(data)
        signed = torch.cat([torch.addmm(self.b, data, self.w).sigmoid_(), -means])
        self.w.addmm_(torch.cat([data, v]).T, signed, alpha=rate)
        self.a.add_((data - v).sum(0), alpha=rate)
        self.b.add_(signed.sum(0), alpha=rate)

    def anneal(self, h: Tensor, log_weights: Tensor, betas: Tensor) -> tuple[Tensor, Tensor]:
        (earlier, beta), (a0, b0) = betas, self.base
        pull = torch.addmm(self.a - a0, h, self.w.T)
        fields = a0 + beta * pull
        gain = (softplus(fields) - softplus(a0 + earlier * pull)).sum(1) + (beta - earlier) * (
            h @ (self.b - b0)
        )
        v = draw("bernoulli", fields)
        return draw("bernoulli", b0 + beta * torch.addmm(self.b - b0, v, self.w)), log_weights + gain

    def run(self, data: Tensor) -> Tensor:
        task, sweeps = self.workload.task, self.workload.sweeps
        if task == "gibbs":
            for _ in range(sweeps):
                data = self.up_and_down(data)
            return data
        if task == "ais":
            h, log_weights = draw("bernoulli", self.base[1].repeat(len(data), 1)), data.new_zeros(len(data))
            for betas in self.beta_pairs:
                h, log_weights = self.anneal(h, log_weights, betas)
            return log_weights.logsumexp(0) - math.log(len(data)) + softplus(torch.cat(self.base)).sum()
        h = self.chains
        for _ in range(sweeps):
            v, means, h = self.down_and_up(h)
        self.chains.copy_(h)
        self.descend(data, v, means)
        return v

    def step(self, images: Any, companions: Any) -> Any:
        return self.run(images.to(self.settings.device, non_blocking=True))

    def finish(self) -> None:
        if self.settings.device == "cuda":
            torch.cuda.synchronize()

    def gpu_name(self) -> str:
        return torch.cuda.get_device_name()


class Compiled(Eager):
    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, dynamic=False)


class Graphed(Compiled):
    def __init__(self, workload: RbmWorkload, settings: Settings) -> None:
        super().__init__(workload, settings)
        self.data = self.batches[0][0].cuda()
        state = [self.w, self.a, self.b, self.chains]
        saved, side = [tensor.clone() for tensor in state], torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(2):
                self.run(self.data)
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.result = self.run(self.data)
        for tensor, old in zip(state, saved, strict=True):
            tensor.copy_(old)

    def step(self, images: Any, companions: Any) -> Any:
        self.data.copy_(images, non_blocking=True)
        self.graph.replay()
        return self.result
