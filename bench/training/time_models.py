"""Times each of `fl.models` beside PyTorch: inference on one sample and on a batch, and a training step.

Each engine has a process of its own. Their results are compared first, and then they take turns.
"""

import argparse
import math
import re
import statistics
from dataclasses import replace

from net_runner import ENGINES, TASKS, NetRace
from report import cpu_name, print_table
from zoo import ZOO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default=".*", help=f"a regular expression for some of {', '.join(ZOO)}")
    add("--tasks", nargs="+", choices=TASKS, default=TASKS)
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES[:3])
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--threads", type=int)
    add("--batch-size", type=int, help="instead of each model's own")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.05, help="the least for one turn")
    options = parser.parse_args()

    rows, ratios = [], {task: [] for task in options.tasks}
    with NetRace(options.engines, options.device, options.threads) as race:
        for name in filter(re.compile(options.pattern).fullmatch, ZOO):
            model = replace(ZOO[name], batch_size=options.batch_size or ZOO[name].batch_size)
            race.load(model)
            row = [name, str(model.batch_size)]
            for task in options.tasks:
                times = race.milliseconds(task, options.rounds, options.seconds)
                print(name, task, *(f"{engine} {ms:.4g}" for engine, ms in times.items()), flush=True)
                ours, peer = times.pop("fuselet", math.nan), min(times.values(), default=math.nan)
                ratios[task].append(peer / ours)
                row += [f"{ours:.4g}", f"{peer:.4g}", f"{peer / ours:.2f}x"]
            rows.append(row)
    means = [cell for task in ratios for cell in ("", "", f"{statistics.geometric_mean(ratios[task]):.2f}x")]
    print(f"Milliseconds on {cpu_name(options.threads) if options.device == 'cpu' else 'the GPU'}")
    header = ["model", "batch size", *(cell for task in ratios for cell in (task, "PyTorch", "ratio"))]
    print_table(header, [*rows, ["geometric mean", "", *means]])


if __name__ == "__main__":
    main()
