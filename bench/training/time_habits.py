"""Times the loops that people really write beside PyTorch: with reads, short batches, evaluation and more."""

import argparse
import itertools
import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from engine_loop import Loop
from engines import Settings, clock, make_engine, pause
from remote import Remote, median_seconds
from report import cpu_name, print_table
from workloads import WORKLOADS

ENGINES = ("fuselet", "torch", "torch-nhwc")
CLASSIFIERS = ("mlp", "lenet", "convnet")
ROUNDS = 3


def reads_nothing(loop: Loop, x: Any, y: Any) -> Any:
    return loop.step(x, y)


def reads_the_loss(loop: Loop, x: Any, y: Any) -> Any:
    return loop.step(x, y).item()


def reads_before_backward(loop: Loop, x: Any, y: Any) -> Any:
    loop.optimizers[0].zero_grad()
    output = loop.nets[0](x)
    loss = loop.library.nn.functional.cross_entropy(output, y)
    scores = loss.item(), (output.argmax(1) == y).sum().item()
    loss.backward()
    loop.optimizers[0].step()
    return scores[0]


def short_last_batch(loop: Loop, x: Any, y: Any) -> Any:
    loop.step(x, y)
    return loop.step(x[:23], y[:23])


def evaluates_in_turn(loop: Loop, x: Any, y: Any) -> Any:
    loop.step(x, y)
    net = loop.nets[0].eval()
    with loop.library.no_grad():
        loss = loop.library.nn.functional.cross_entropy(net(x), y).item()
    net.train()
    return loss


def accumulates_and_clips(loop: Loop, x: Any, y: Any) -> Any:
    loop.optimizers[0].zero_grad()
    for part in zip(x.chunk(2), y.chunk(2), strict=True):
        loss = loop.classifier_loss(*part) / 2
        loss.backward()
    loop.library.nn.utils.clip_grad_norm_(loop.nets[0].parameters(), 1.0)
    loop.optimizers[0].step()
    return loss


def goes_through_a_loader(loop: Loop, x: Any, y: Any) -> Any:
    data = loop.library.utils.data
    dataset = data.TensorDataset(loop.library.cat([x] * 4), loop.library.cat([y] * 4))
    for batch in data.DataLoader(dataset, len(x)):
        loss = loop.step(*batch).item()
    return loss


def reads_three_verdicts(loop: Loop, real: Any, latent: Any) -> Any:
    """A GAN's loop that reports the discriminator's mean verdict after each of its three calls."""
    (generator, discriminator), verdicts = loop.nets, []

    def judge(images: Any, target: float) -> None:
        verdict = discriminator(images).sigmoid()
        loss = loop.library.nn.functional.binary_cross_entropy(
            verdict, loop.library.full_like(verdict, target)
        )
        loss.backward()
        verdicts.append(verdict.mean().item())

    discriminator.zero_grad()
    judge(real, 1.0)
    fake = generator(latent)
    judge(fake.detach(), 0.0)
    loop.optimizers[1].step()
    generator.zero_grad()
    judge(fake, 1.0)
    loop.optimizers[0].step()
    return verdicts[-1]


Habit = Callable[[Loop, Any, Any], Any]
SUPERVISED: list[Habit] = [
    *(reads_nothing, reads_the_loss, reads_before_backward, short_last_batch),
    *(evaluates_in_turn, accumulates_and_clips, goes_through_a_loader),
]
LOOPS = [
    *itertools.product(CLASSIFIERS, SUPERVISED),
    ("dcgan", reads_nothing),
    ("dcgan", reads_three_verdicts),
]


class Runner:
    def __init__(self, engine: str, settings: Settings) -> None:
        self.engine, self.settings = engine, settings
        self.clock = clock(settings.device, settings.threads)

    def begin(self, workload: str, habit: Habit) -> float:
        """Returns the habit's first result, from fresh weights."""
        self.loop = make_engine(self.engine, WORKLOADS[workload], self.settings)
        for dropout in (m for m in self.loop.nets[0].modules() if type(m).__name__ == "Dropout"):
            dropout.p = 1e-9  # It costs the same, and no engine's random numbers matter.
        result = habit(self.loop, *self.loop.batches[0])
        self.seconds(habit, 1)
        return result if isinstance(result, float) else result.item()

    def seconds(self, habit: Habit, count: int) -> float:
        start = self.clock()
        for batch in itertools.islice(itertools.cycle(self.loop.batches), count):
            habit(self.loop, *batch)
        self.loop.finish()
        return (self.clock() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows that match, as in 'mlp reads'")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each engine and row")
    options = parser.parse_args()
    settings, rows = Settings(threads=options.threads), []
    with ExitStack() as cleanup:
        runners = [cleanup.enter_context(closing(Remote(Runner, engine, settings))) for engine in ENGINES]
        for workload, habit in LOOPS:
            name = f"{workload} {habit.__name__.replace('_', ' ')}"
            if not re.search(options.pattern, name):
                continue
            results = [runner.call("begin", workload, habit) for runner in runners]
            if not np.allclose(results, results[-1], rtol=1e-2):
                raise SystemExit(f"the engines disagree in '{name}': {results}")
            ours, *peers = median_seconds(
                runners, habit, options.seconds, ROUNDS, pause("cpu", options.threads)
            )
            rows.append([name, f"{1e3 * ours:.3g}", f"{1e3 * min(peers):.3g}", f"{min(peers) / ours:.2f}x"])
    print(f"Milliseconds on {cpu_name(options.threads)}, beside eager PyTorch in its faster layout")
    print_table(["loop", "Fuselet", "PyTorch", "ratio"], rows)


if __name__ == "__main__":
    main()
