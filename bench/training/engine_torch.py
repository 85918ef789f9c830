"""PyTorch in each fast mode, always with fused Adam, pinned batches and cuDNN autotuning."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch._dynamo  # The optimizers load it anyway, and its size is no part of a step's memory.

from engine_loop import Loop
from workloads import Net

torch.backends.cudnn.benchmark = True
torch.set_flush_denormal(True)


class Eager(Loop):
    library = torch
    memory_format = torch.contiguous_format

    def place(self, net: Net) -> Net:
        return net.to(self.settings.device, memory_format=self.memory_format)

    def adam(self, net: Net, **options: Any) -> Any:
        return super().adam(net, fused=True, **options)

    def host_tensor(self, array: np.ndarray) -> Any:
        tensor = torch.from_numpy(array)
        if tensor.ndim == 4:
            tensor = tensor.to(memory_format=self.memory_format, copy=True)
        return tensor.pin_memory() if self.settings.device == "cuda" else tensor

    def finish(self) -> None:
        if self.settings.device == "cuda":
            torch.cuda.synchronize()


class ChannelsLast(Eager):
    memory_format = torch.channels_last


class Compiled(ChannelsLast):
    mode = "default"

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, mode=self.mode, dynamic=False)


class ReduceOverhead(Compiled):
    mode = "reduce-overhead"

    def step(self, images: Any, companions: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return super().step(images, companions)
