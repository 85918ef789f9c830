"""Times each of `fl.models` beside PyTorch: inference on one sample and on a batch, and a training step.

Each engine has a process of its own. Their results are compared first, and then they take turns.
"""

import argparse
import math
import re
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from engines import PAUSE, keep_freed_memory
from remote import Remote
from report import cpu_name, print_table
from workloads import first_weights
from zoo import ZOO, models_in_pytorch

ENGINES = ("fuselet", "torch", "torch-nhwc")
TASKS = ("one", "batch", "train")
# Of the result's norm. Switches make SegNet jump where two maxima lie within rounding, and the GPU uses TF32.
TOLERANCE = {"cpu": 2e-2, "cuda": 2e-1}


class Runner:
    """One engine, with one model at a time."""

    def __init__(self, engine: str, device: str) -> None:
        self.device, self.is_peer = device, engine != "fuselet"
        if self.is_peer:
            from engine_torch import torch as library

            keep_freed_memory()
            self.models = models_in_pytorch()
        else:
            import fuselet as library

            self.models = library.models
        self.library = library
        self.layout = {"memory_format": library.channels_last} if engine == "torch-nhwc" else {}

    def load(self, name: str, batch_size: int | None) -> None:
        library, model = self.library, ZOO[name]
        self.net = self.optimizer = None
        net = model.build(self.models)
        with library.no_grad():
            for position, tensor in enumerate(net.state_dict().values()):
                if tensor.ndim > 1:
                    tensor.copy_(library.from_numpy(2 * first_weights(position, tuple(tensor.shape))))
            for key, parameter in net.named_parameters():
                if key.endswith("bias"):
                    parameter.zero_()
        for module in net.modules():
            if isinstance(module, library.nn.ReLU):
                module.inplace = True  # As torchvision has it.
        self.net = net.to(self.device, **self.layout)
        self.optimizer = library.optim.Adam(net.parameters(), lr=1e-4, fused=True)
        shape = (batch_size or model.batch_size, *model.sample_shape)
        images = library.from_numpy(np.random.default_rng(0).random(shape, np.float32))
        self.images = images.to(self.device, **self.layout)

    def begin(self, task: str) -> np.ndarray:
        """Warms up, and returns the output in evaluation mode."""
        library = self.library
        self.x = self.images[:1].clone() if task == "one" else self.images
        self.run: Callable[[], Any] = self.train if task == "train" else self.infer
        self.net.eval()
        if task != "train":
            return self.infer().numpy()
        with library.no_grad():
            output = self.net(self.x)
        labels = np.random.default_rng(1).integers(10, size=(len(output), *output.shape[2:]))
        self.labels = None if output.shape == self.x.shape else library.from_numpy(labels).to(self.device)
        del output
        # Dropout and noise stay off for the first step, because each engine has its own random numbers.
        for module in self.net.modules():
            module.training = isinstance(module, library.nn.BatchNorm2d)
        loss = self.train().detach().cpu().numpy()
        self.net.train()
        return loss

    def infer(self) -> Any:
        with self.library.inference_mode():
            output = self.net(self.x)
        if not self.is_peer:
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
        start, count = time.perf_counter(), 0
        while count == 0 or time.perf_counter() - start < seconds:
            self.run()
            count += 1
        if self.device == "cuda":
            self.library.cuda.synchronize()
        return (time.perf_counter() - start) / count


def race(runners: dict[str, Remote], task: str, options: argparse.Namespace) -> dict[str, float]:
    """The median milliseconds of each engine."""
    results = {engine: runner.call("begin", task) for engine, runner in runners.items()}
    reference = list(results.values())[-1]
    for engine, result in results.items():
        error = np.linalg.norm(result - reference) / np.linalg.norm(reference)
        if not error < TOLERANCE[options.device]:
            raise SystemExit(f"{engine} is off by {error:.2g} in the task '{task}'")
    turns = {engine: [] for engine in runners}
    for _ in range(options.rounds):
        for engine, runner in runners.items():
            time.sleep(PAUSE[options.device])
            turns[engine].append(runner.call("take_turn", options.seconds))
    return {engine: 1e3 * statistics.median(times) for engine, times in turns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default=".*", help=f"a regular expression for some of {', '.join(ZOO)}")
    add("--tasks", nargs="+", choices=TASKS, default=TASKS)
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    add("--device", choices=TOLERANCE, default="cpu")
    add("--batch-size", type=int, help="instead of each model's own")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.05, help="the least for one turn")
    options = parser.parse_args()

    rows, ratios = [], {task: [] for task in options.tasks}
    with ExitStack() as cleanup:
        runners = {
            e: cleanup.enter_context(closing(Remote(Runner, e, options.device))) for e in options.engines
        }
        for name in filter(re.compile(options.pattern).fullmatch, ZOO):
            for runner in runners.values():
                runner.send("load", name, options.batch_size)
            for runner in runners.values():
                runner.receive()
            row = [name, str(options.batch_size or ZOO[name].batch_size)]
            for task in options.tasks:
                times = race(runners, task, options)
                print(name, task, *(f"{engine} {ms:.4g}" for engine, ms in times.items()), flush=True)
                ours, peer = times.pop("fuselet", math.nan), min(times.values(), default=math.nan)
                ratios[task].append(peer / ours)
                row += [f"{ours:.4g}", f"{peer:.4g}", f"{peer / ours:.2f}x"]
            rows.append(row)
    means = [cell for task in ratios for cell in ("", "", f"{statistics.geometric_mean(ratios[task]):.2f}x")]
    print(f"Milliseconds on {cpu_name() if options.device == 'cpu' else 'the GPU'}")
    header = ["model", "batch size", *(cell for task in ratios for cell in (task, "PyTorch", "ratio"))]
    print_table(header, [*rows, ["geometric mean", "", *means]])


if __name__ == "__main__":
    main()
