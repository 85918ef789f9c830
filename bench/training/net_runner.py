"""Runs a model in each engine's own process: inference on one sample and on a batch, and a training step."""

import importlib
import io
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from engines import clock, keep_freed_memory, pause
from remote import Remote
from workloads import CLASSES, first_weights
from zoo import Model

ENGINES = ("fuselet", "torch", "torch-nhwc", "onnxruntime")
TASKS = ("one", "batch", "train")
# Of the result's norm. Switches make SegNet jump where two maxima lie within rounding, and the GPU uses TF32.
TOLERANCE = {"cpu": 2e-2, "cuda": 2e-1}


class Runner:
    """One engine, with one model at a time."""

    run: Callable[[], Any]

    def __init__(self, engine: str, device: str, threads: int | None) -> None:
        self.engine, self.device, self.clock = engine, device, clock(device, threads)
        if engine == "fuselet":
            self.library = importlib.import_module("fuselet")
        else:
            self.library = importlib.import_module("engine_torch").torch
            keep_freed_memory()
        if threads:
            self.library.set_num_threads(threads)

    def load(self, model: Model) -> None:
        library = self.library
        self.net = self.optimizer = None
        net = model.build(library)
        gain = 1 if "LastOutput" in model.source else 2  # Recurrent nets turn chaotic with large weights.
        with library.no_grad():
            for position, (key, tensor) in enumerate(net.state_dict().items()):
                if tensor.ndim > 1:
                    tensor.copy_(library.from_numpy(gain * first_weights(position, tuple(tensor.shape))))
                elif "bias" in key:
                    tensor.zero_()
        for module in net.modules():
            if isinstance(module, library.nn.ReLU):
                module.inplace = True  # As torchvision has it.
        shape, layout = (model.batch_size, *model.sample_shape), {}
        if self.engine == "torch-nhwc":
            layout["memory_format"] = library.channels_last if len(shape) == 4 else library.channels_last_3d
        self.net = net.to(self.device, **layout)
        self.optimizer = library.optim.Adam(net.parameters(), lr=1e-4, fused=True)
        images = library.from_numpy(np.random.default_rng(0).random(shape, np.float32))
        self.images = images.to(self.device, **layout)

    def begin(self, task: str) -> np.ndarray:
        """Warms up, and returns the output in evaluation mode or the first loss."""
        library = self.library
        self.x = self.images[:1].clone() if task == "one" else self.images
        self.run = self.train if task == "train" else self.infer
        self.net.eval()
        if task != "train":
            return self.infer().numpy()
        with library.no_grad():
            output = self.net(self.x)
        labels = np.random.default_rng(1).integers(CLASSES, size=(len(output), *output.shape[2:]))
        self.labels = None if output.shape == self.x.shape else library.from_numpy(labels).to(self.device)
        del output
        # Dropout and noise stay off for the first step, because each engine has its own random numbers.
        for module in self.net.modules():
            module.training = "BatchNorm" in type(module).__name__
        loss = self.train().detach().cpu().numpy()
        self.net.train()
        return loss

    def infer(self) -> Any:
        with self.library.inference_mode():
            output = self.net(self.x)
        if self.engine == "fuselet":
            self.library.evaluate()
        return output.cpu()

    def train(self) -> Any:
        F = self.library.nn.functional
        self.optimizer.zero_grad()
        output = self.net(self.x)
        loss = F.mse_loss(output, self.x) if self.labels is None else F.cross_entropy(output, self.labels)
        loss.backward()
        self.optimizer.step()
        return loss

    def take_turn(self, seconds: float) -> float:
        """The time of one run, from as many as `seconds` allow, and at least one."""
        start, count = self.clock(), 0
        while count == 0 or self.clock() - start < seconds:
            self.run()
            count += 1
        if self.device == "cuda":
            self.library.cuda.synchronize()
        return (self.clock() - start) / count


class OnnxRunner(Runner):
    """ONNX Runtime, with all its optimisations, on PyTorch's export for this very batch size."""

    def begin(self, task: str) -> np.ndarray:
        import onnxruntime

        x, file = self.images[:1] if task == "one" else self.images, io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            self.library.onnx.export(self.net.eval(), (x,), file, input_names=["x"], dynamo=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.library.get_num_threads()
        # Its threads would otherwise spin on, through the other engines' turns.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session, feed = onnxruntime.InferenceSession(file.getvalue(), options), {"x": x.numpy()}
        self.run = lambda: session.run(None, feed)[0]
        return self.run()


class NetRace(ExitStack):
    """The engines' results are compared, and then they take turns."""

    def __init__(self, engines: Sequence[str], device: str, threads: int | None) -> None:
        super().__init__()
        self.tolerance, self.pause = TOLERANCE[device], pause(device, threads)
        self.runners = {}
        for engine in engines:
            remote = Remote(OnnxRunner if engine == "onnxruntime" else Runner, engine, device, threads)
            self.runners[engine] = self.enter_context(closing(remote))

    def load(self, model: Model) -> None:
        has_channels = len(model.sample_shape) > 2
        self.entered = {e: runner for e, runner in self.runners.items() if e != "torch-nhwc" or has_channels}
        for runner in self.entered.values():
            runner.send("load", model)
        for runner in self.entered.values():
            runner.receive()

    def milliseconds(self, task: str, rounds: int, seconds: float) -> dict[str, float]:
        """The median turn of each engine."""
        runners = {e: runner for e, runner in self.entered.items() if (e, task) != ("onnxruntime", "train")}
        results = {engine: runner.call("begin", task) for engine, runner in runners.items()}
        reference = list(results.values())[-1]
        for engine, result in results.items():
            error = np.linalg.norm(result - reference) / np.linalg.norm(reference)
            if not error < self.tolerance:
                raise SystemExit(f"{engine} is off by {error:.2g} in the task '{task}'")
        turns: dict[str, list[float]] = {engine: [] for engine in runners}
        for _ in range(rounds):
            for engine, runner in runners.items():
                time.sleep(self.pause)
                turns[engine].append(runner.call("take_turn", seconds))
        return {engine: 1e3 * statistics.median(times) for engine, times in turns.items()}
