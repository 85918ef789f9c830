"""Times recurrent layers of several sizes and lengths beside PyTorch's: a training pass, and inference."""

import argparse
import importlib
import re
import time
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from engines import keep_freed_memory, pause
from remote import Remote, median_seconds
from report import cpu_name, print_table

ROUNDS = 3
# Each layer's times, batch and features.
LAYERS = [
    ("LSTM(28, 128)", (28, 64, 28)),
    ("GRU(28, 128)", (28, 64, 28)),
    ("RNN(28, 128)", (28, 64, 28)),
    ("LSTM(64, 64, 2, bidirectional=True)", (50, 32, 64)),
    ("LSTM(256, 512)", (20, 32, 256)),
    ("LSTM(64, 256)", (100, 1, 64)),
    ("LSTM(8, 32)", (500, 16, 8)),
    ("LSTM(8, 32)", (4000, 16, 8)),
    ("LSTMCell(28, 128)", (28, 64, 28)),
]


class Runner:
    def __init__(self, engine: str, device: str, threads: int | None) -> None:
        self.lib = importlib.import_module(engine)
        self.device = device
        if engine == "torch":
            keep_freed_memory()
            self.lib.set_flush_denormal(True)
        if threads:
            self.lib.set_num_threads(threads)

    def build(self, source: str, shape: tuple[int, ...]) -> list[float]:
        """Returns the norms of the output and the gradients."""
        random = np.random.default_rng(0)
        self.layer = eval(source, vars(self.lib.nn)).to(self.device)
        with self.lib.no_grad():
            for weight in self.layer.parameters():
                weight.copy_(self.lib.from_numpy(random.uniform(-0.1, 0.1, tuple(weight.shape))))
        self.x = self.lib.from_numpy(random.standard_normal(shape, np.float32)).to(self.device)
        return [tensor.norm().item() for tensor in self.run(True)]

    def outputs(self) -> Any:
        if not type(self.layer).__name__.endswith("Cell"):
            return self.layer(self.x)[0]
        states = [None]
        for row in self.x:
            states.append(self.layer(row, states[-1]))
        return self.lib.stack([h for h, _ in states[1:]])

    def run(self, trains: bool) -> list[Any]:
        with self.lib.set_grad_enabled(trains):
            y = self.outputs()
            grads = self.lib.autograd.grad(y.square().sum(), list(self.layer.parameters())) if trains else []
        if self.lib.__name__ == "fuselet":
            self.lib.evaluate()
        return [y, *grads]

    def seconds(self, trains: bool, count: int) -> float:
        self.run(trains)[0][0, 0, 0].item()
        start = time.perf_counter()
        for _ in range(count):
            results = self.run(trains)
        results[-1].sum().item()
        return (time.perf_counter() - start) / count


def race(
    source: str, shape: tuple[int, ...], runners: list[Remote], seconds: float, rest: float
) -> list[str]:
    row = [source, str(shape[0]), str(shape[1])]
    if not np.allclose(*(runner.call("build", source, shape) for runner in runners), rtol=1e-2):
        return [*row, "wrong", "wrong"]
    for trains in (True, False):
        ours, theirs = median_seconds(runners, trains, seconds, ROUNDS, rest)
        row.append(f"{1e3 * ours:.2f} / {1e3 * theirs:.2f} ({theirs / ours:.1f}x)")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the layers that match")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each engine, layer and mode")
    options = parser.parse_args()
    with ExitStack() as cleanup:
        runners = [Remote(Runner, engine, options.device, options.threads) for engine in ("fuselet", "torch")]
        for runner in runners:
            cleanup.enter_context(closing(runner))
        layers = [layer for layer in LAYERS if re.search(options.pattern, layer[0])]
        rows = [
            race(*layer, runners, options.seconds, pause(options.device, options.threads)) for layer in layers
        ]
    print(f"Milliseconds of Fuselet / PyTorch on {options.device}, with {cpu_name(options.threads)}")
    print_table(["layer", "times", "batch", "forward and backward", "inference"], rows)


if __name__ == "__main__":
    main()
