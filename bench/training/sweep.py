"""Times random nets and single operations beside PyTorch, and inference beside ONNX Runtime too.

A case is named FAMILY:SEED:NUMBER, and that name alone draws it again:

    sweep.py --seed 7               every family
    sweep.py ops --threads 1        the families of operations; or `nets`, or some by name
    sweep.py pooling:7:3 --show     one case, with its source

The exit status is 1 if a target is missed.
"""

import argparse
import statistics
import sys
from contextlib import ExitStack, closing

import numpy as np

import random_nets
import random_ops
from draws import Draws
from engines import pause
from net_runner import ENGINES, NetRace
from op_runner import Runner
from remote import Remote, RemoteError, median_seconds
from report import cpu_name

GROUPS = {"nets": list(random_nets.FAMILIES), "ops": list(random_ops.FAMILIES)}
COUNTS = dict.fromkeys(GROUPS["nets"], 1) | dict.fromkeys(GROUPS["ops"], 6) | {"convolution": 16}
LEAST_NET_RATIO, MEAN_NET_RATIO, LEAST_OP_RATIO = 1.0, 2.0, 0.9
SHORTEST_OP = 50e-6  # The target leaves out what takes Fuselet less.


def family_of(name: str) -> str:
    return name.partition(":")[0]


def summarise(label: str, ratios: dict[str, float], least: float = 0, mean: float = 0) -> bool:
    if not ratios:
        return True
    worst, average = min(ratios, key=ratios.__getitem__), statistics.geometric_mean(ratios.values())
    short = sum(ratio < least for ratio in ratios.values())
    verdict = f", {short} under {least}x" if least else ""
    print(f"{label}: {len(ratios)} cases, mean {average:.2f}x, worst {ratios[worst]:.2f}x ({worst}){verdict}")
    return not short and average >= mean


def sweep_nets(names: list[str], options: argparse.Namespace) -> bool:
    ratios: dict[str, dict[str, float]] = {"training": {}, "inference": {}, "beside ONNX Runtime": {}}
    with NetRace(ENGINES[: 3 if options.no_onnx else 4], "cpu", options.threads) as race:
        for name in names:
            model = random_nets.FAMILIES[family_of(name)](Draws(name))
            race.load(model)
            line = f"{name:18} {'x'.join(map(str, (model.batch_size, *model.sample_shape))):18}"
            for task, label in ("batch", "inference"), ("train", "training"):
                times = race.milliseconds(task, options.rounds, options.seconds)
                ours, onnx = times.pop("fuselet"), times.pop("onnxruntime", None)
                ratios[label][name] = min(times.values()) / ours
                line += f" {label} {ours:8.3f} ms {ratios[label][name]:5.2f}x"
                if onnx:
                    ratios["beside ONNX Runtime"][name] = onnx / ours
                    line += f" (ONNX Runtime {onnx / ours:4.2f}x)"
            print(line + f"\n{model.source}" * options.show, flush=True)
    met = [
        summarise(task, ratios[task], LEAST_NET_RATIO, MEAN_NET_RATIO) for task in ("training", "inference")
    ]
    summarise("beside ONNX Runtime", ratios["beside ONNX Runtime"])
    return all(met)


def time_op(name: str, op: random_ops.Op, runners: list[Remote], options: argparse.Namespace) -> list[float]:
    for runner in runners:
        runner.call("load", op.shapes)
    norms = [runner.call("norms", op.expression) for runner in runners]
    if not np.allclose(norms[0], norms[1], rtol=1e-3, atol=1e-3 * max(norms[1])):
        raise SystemExit(f"{name} gives norms of {norms[0]}, and PyTorch {norms[1]}: {op}")
    return median_seconds(
        runners, op.expression, options.seconds, options.rounds, pause("cpu", options.threads)
    )


def sweep_ops(names: list[str], options: argparse.Namespace) -> bool:
    """The ratio is PyTorch's time in its faster layout over Fuselet's on row-major input."""
    ratios = {}
    with ExitStack() as cleanup:

        def start(engine: str) -> Remote:
            return cleanup.enter_context(closing(Remote(Runner, engine, "cpu", options.threads, {})))

        *row_major, channels_last = map(start, ENGINES[:3])
        for name in names:
            op = random_ops.draw_op(family_of(name), Draws(name))
            times = None
            # PyTorch corrupts its heap in some channels-last gradients, and may die of it in a later case.
            for remedy in "is started again", "sits this case out":
                if times or all(len(shape) != 4 for shape in op.shapes.values()):
                    break
                try:
                    times = time_op(name, op, [*row_major, channels_last], options)
                except RemoteError:
                    if not channels_last.has_died():
                        raise
                    print(f"{name:22} {ENGINES[2]} died, and {remedy}", flush=True)
                    channels_last = start(ENGINES[2])
            ours, *peers = times or time_op(name, op, row_major, options)
            if ours > SHORTEST_OP:
                ratios[name] = min(peers) / ours
            print(f"{name:22} {1e6 * ours:8.0f} us {min(peers) / ours:6.2f}x  {op}", flush=True)
    return summarise("operations", ratios, LEAST_OP_RATIO)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("cases", nargs="*", default=list(GROUPS), help=f"or families, of {', '.join(COUNTS)}")
    add("--seed", type=int, nargs="+", default=[0])
    add("--count", type=int, help="of cases in each family")
    add("--threads", type=int)
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.02, help="of timing for each engine and case, at least")
    add("--no-onnx", action="store_true", help="leave ONNX Runtime out")
    add("--show", action="store_true", help="print each net's source")
    options = parser.parse_args()

    names = []
    for word in (word for case in options.cases for word in GROUPS.get(case, [case])):
        if family_of(word) not in COUNTS:
            parser.error(f"unknown family {family_of(word)}")
        numbers = range(options.count or COUNTS[family_of(word)])
        names += [word] if ":" in word else [f"{word}:{seed}:{n}" for seed in options.seed for n in numbers]
    print(f"Fuselet's time and how many times faster it is, on {cpu_name(options.threads)}")
    met = True
    for group, sweep in ("nets", sweep_nets), ("ops", sweep_ops):
        if chosen := [name for name in names if family_of(name) in GROUPS[group]]:
            met &= sweep(chosen, options)
    return not met


if __name__ == "__main__":
    sys.exit(main())
