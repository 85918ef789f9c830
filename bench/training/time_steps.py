"""Times whole training steps beside PyTorch and JAX.

Each engine trains in a process of its own. All warm up at once, and their first losses are
compared. Then they take turns, one at a time, and the median turn counts.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from engines import ENGINES, PAUSE, RBM_ENGINES, Settings, engines_for, make_engine
from rbm_workloads import OTHER_RBM_WORKLOADS, RBM_WORKLOADS, RbmWorkload
from remote import Remote, RemoteError
from report import cpu_name, print_table
from workloads import WORKLOADS

DEFAULT_ENGINES = {
    "cpu": ["fuselet", "torch", "torch-nhwc", "torch-compile", "jax", "jax-rbg", "sklearn"],
    "cuda": ["fuselet", "torch", "torch-nhwc", "torch-graphs", "jax", "jax-rbg"],
}
ALL_WORKLOADS = {**WORKLOADS, **RBM_WORKLOADS, **OTHER_RBM_WORKLOADS}
ROUNDS = 7
# Adam's first updates are nearly sign(gradient), which magnifies rounding. The GPU uses TF32, in which
# PyTorch's own modes differ by 2% at the third loss.
LOSS_TOLERANCE = {"cpu": 5e-3, "cuda": 4e-2, "bfloat16": 1e-1}
SAMPLING_TOLERANCE = 0.1  # Each engine has its own random numbers.


@dataclass
class Entry:
    """One engine on one workload."""

    remote: Remote
    losses: list[float] = field(default_factory=list)
    estimate: float = 0.0
    turns: list[float] = field(default_factory=list)
    error: str | None = None

    @contextmanager
    def surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except RemoteError as error:
            self.error = str(error)
            self.remote.close()

    @property
    def milliseconds(self) -> float | None:
        return None if self.error else 1e3 * statistics.median(self.turns)


@dataclass
class Race:
    """All engines on one workload."""

    workload: str
    settings: Settings
    entries: dict[str, Entry] = field(default_factory=dict)

    def running(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if not entry.error]

    def start(self, engines: list[str], cleanup: ExitStack) -> None:
        workload = ALL_WORKLOADS[self.workload]
        if isinstance(workload, RbmWorkload):
            workload = workload.prepared()
        for name in filter(engines_for(workload).__contains__, engines):
            if name == "torch-nhwc" and len(workload.sample_shape) == 1 and "torch" in engines:
                continue
            remote = Remote(make_engine, name, workload, self.settings)
            self.entries[name] = entry = Entry(cleanup.enter_context(closing(remote)))
            with entry.surviving_failure():
                remote.send("warm_up")

    def await_warm_up(self, deadline: float) -> None:
        for entry in self.running():
            with entry.surviving_failure():
                entry.losses, entry.estimate = entry.remote.receive(max(0, deadline - time.time()))

    def check_losses(self) -> None:
        peers = [entry for name, entry in self.entries.items() if name != "fuselet"]
        reference = next((entry.losses for entry in peers if entry.losses), None)
        tolerance = LOSS_TOLERANCE.get(self.settings.precision, LOSS_TOLERANCE[self.settings.device])
        if self.workload not in WORKLOADS:
            tolerance = SAMPLING_TOLERANCE
        for entry in self.running():
            # Adam magnifies rounding from step to step, and that is no reason to lose a peer.
            steps = slice(None if entry is self.entries.get("fuselet") else 2)
            if not np.allclose(entry.losses[steps], (reference or entry.losses)[steps], rtol=tolerance):
                entry.error = f"wrong losses: {entry.losses}, against {reference}"

    def take_turns(self, seconds: float) -> None:
        for _ in range(ROUNDS):
            for entry in self.running():
                count = max(1, round(seconds / ROUNDS / entry.estimate))
                time.sleep(PAUSE[self.settings.device] * (len(self.entries) > 1))
                with entry.surviving_failure():
                    entry.estimate = entry.remote.call("seconds_per_step", count, timeout=60)
                    entry.turns.append(entry.estimate)

    def machine(self) -> str:
        if self.settings.device == "cpu":
            return cpu_name(self.settings.threads)
        return next((entry.remote.call("gpu_name") for entry in self.running()), "no GPU")

    def result(self) -> dict[str, Any]:
        times = {name: entry.milliseconds for name, entry in self.entries.items()}
        ours = times.pop("fuselet", None)
        best_peer = min(filter(None, times.values()), default=None)
        workload = ALL_WORKLOADS[self.workload]
        return {
            "workload": self.workload,
            "precision": self.settings.precision,
            "machine": self.machine(),
            "ratio": best_peer / ours if best_peer and ours else None,
            "target": workload.cpu_target if self.settings.device == "cpu" else workload.gpu_target,
            "engines": {
                name: {key: getattr(entry, key) for key in ("milliseconds", "turns", "losses", "error")}
                for name, entry in self.entries.items()
            },
        }


def run_wave(races: list[Race], options: argparse.Namespace, budget: float) -> Iterator[Any]:
    timing = len(races) * len(options.engines) * (options.seconds + PAUSE[options.device] * ROUNDS)
    deadline = time.time() + budget - 1.5 * timing
    with ExitStack() as cleanup:
        for race in races:
            race.start(options.engines, cleanup)
        for race in races:
            race.await_warm_up(deadline)
        for race in races:
            race.check_losses()
            race.take_turns(options.seconds)
            yield race.result()


def print_results(results: list[dict[str, Any]], engines: list[str]) -> None:
    def cell(value: float | None, form: str) -> str:
        return form.format(value) if value else "-"

    rows, notes = [], []
    engines = [name for name in engines if any(name in result["engines"] for result in results)]
    for result in results:
        label = f"{result['workload']} {result['precision']}"
        outcomes = [result["engines"].get(name, {}) for name in engines]
        times = [cell(outcome.get("milliseconds"), "{:.4g}") for outcome in outcomes]
        rows.append([label, *times, *(cell(result[key], "{:.2f}x") for key in ("ratio", "target"))])
        for name, outcome in result["engines"].items():
            if outcome["error"]:
                notes.append(f"{label}, {name}: {outcome['error']}")
    print(f"Milliseconds a step on {results[0]['machine']}")
    print_table(["workload", *engines, "ratio", "target"], rows)
    print(*notes, sep="\n")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"of {', '.join(ALL_WORKLOADS)}; add :bfloat16 for autocast")
    add("--engines", nargs="+", choices=ENGINES | RBM_ENGINES)
    add("--quick", action="store_true", help="Fuselet alone, and so unchecked: for tuning")
    add("--device", choices=DEFAULT_ENGINES, default="cpu")
    add("--threads", type=int)
    add("--batch-size", type=int, help="instead of each workload's own")
    add("--seconds", type=float, help="of timing for each engine and workload")
    add("--budget", type=float, default=1800, help="seconds in all; a late engine is left out")
    add("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    mixed = ["convnet:bfloat16", "resnet20:bfloat16", "resnet9:bfloat16"] if on_gpu else []
    options.workloads = options.workloads or [*WORKLOADS, *RBM_WORKLOADS, *mixed]
    options.engines = options.engines or DEFAULT_ENGINES[options.device][: options.quick or None]
    options.seconds = options.seconds or (0.35 if on_gpu or options.quick else 2.0)
    for workload in options.workloads:
        if workload.removesuffix(":bfloat16") not in WORKLOADS and workload not in ALL_WORKLOADS:
            parser.error(f"unknown workload {workload}")
    return options


def main() -> int:
    options = parse_options()
    # Many processes share the machine.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
    races = []
    for workload in options.workloads:
        name, _, precision = workload.partition(":")
        if options.batch_size:
            ALL_WORKLOADS[name] = replace(ALL_WORKLOADS[name], batch_size=options.batch_size)
        races.append(Race(name, Settings(options.device, precision or "float32", options.threads)))
    # A GPU's host has the cores and the memory to warm everything up at once.
    waves = [races] if options.device == "cuda" else [[race] for race in races]
    results = []
    for wave in waves:
        for result in run_wave(wave, options, options.budget / len(waves)):
            results.append(result)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    print_results(results, options.engines)
    return any(result["engines"].get("fuselet", {}).get("error") for result in results)


if __name__ == "__main__":
    sys.exit(main())
