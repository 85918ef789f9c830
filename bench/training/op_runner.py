"""Evaluates and times expressions of random tensors, in either library."""

import functools
import importlib
from typing import Any

import numpy as np

from engines import clock, keep_freed_memory


class Runner:
    def __init__(self, engine: str, device: str, threads: int | None, shapes: dict[str, Any]) -> None:
        self.lib = lib = importlib.import_module(engine.partition("-")[0])
        self.engine, self.device = engine, device
        if engine.startswith("torch"):
            keep_freed_memory()
        if threads:
            lib.set_num_threads(threads)
        self.clock = clock(device, threads)
        self.load(shapes)

    def load(self, shapes: dict[str, Any]) -> None:
        """Draws the tensors that expressions name."""
        lib, device = self.lib, self.device
        self.inputs = {name: self.normal(shape, name).requires_grad_() for name, shape in shapes.items()}
        self.names = {"lib": lib, "F": lib.nn.functional, "backward": self.backward, **self.inputs}
        self.names["labels"] = lib.from_numpy(np.random.default_rng(0).integers(1024, size=1024)).to(device)
        self.cotangent = functools.cache(self.normal)

    def normal(self, shape: tuple[int, ...], seed: str = "") -> Any:
        array = np.random.default_rng(list(seed.encode())).standard_normal(shape, np.float32)
        tensor = self.lib.from_numpy(array).to(self.device)
        if self.engine == "fuselet-nhwc" and tensor.ndim == 4:
            pixels = self.lib.from_numpy(array.transpose(0, 2, 3, 1).copy()).to(self.device)
            tensor = pixels.permute(0, 3, 1, 2).clone()
            self.lib.synchronize()
        if self.engine == "torch-nhwc" and tensor.ndim == 4:
            return tensor.contiguous(memory_format=self.lib.channels_last)
        return tensor

    def backward(self, output: Any) -> list[Any]:
        """Returns the output too, so that the forward pass cannot be skipped.

        Both libraries store the gradients. PyTorch's `autograd.grad` would return views of the cotangent.
        """
        for tensor in self.inputs.values():
            tensor.grad = None
        output.backward(self.cotangent(output.shape))
        return [output, *(tensor.grad for tensor in self.inputs.values() if tensor.grad is not None)]

    def run(self, case: str, count: int) -> tuple[Any, float]:
        code = compile(case, "case", "eval")
        with self.lib.set_grad_enabled(case.startswith("backward")):
            start = self.clock()
            for _ in range(count):
                result = eval(code, self.names)
                if self.engine.startswith("fuselet"):
                    self.lib.synchronize()
                elif self.device == "cuda":
                    self.lib.cuda.synchronize()
            return result, (self.clock() - start) / count

    def norms(self, case: str) -> list[float]:
        result, _ = self.run(case, 2)
        tensors = result if isinstance(result, list | tuple) else [result]
        return [np.linalg.norm(t.detach().cpu().numpy().astype(np.float64)) for t in tensors]

    def seconds(self, case: str, count: int) -> float:
        self.run(case, 1)  # Wakes the threads.
        return self.run(case, count)[1]
