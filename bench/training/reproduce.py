"""Measures the table of docs/performance.md, prints it in Markdown, and draws the README's chart.

It takes about ten minutes on 2 cores, and builds the native harness first, for the machine's limit.
"""

import argparse
import math
import platform
import re
import subprocess
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

import time_steps
from chart import draw_chart
from engines import Settings, make_engine
from footprint import ENGINES as MEASURED_ENGINES, peak_megabytes
from rbm_workloads import RBM_WORKLOADS
from remote import Remote
from report import cpu_name, print_table
from workloads import WORKLOADS

ROOT = Path(__file__).parents[2]
PEERS = {"torch": "PyTorch", "torch-nhwc": "Channels-last", "torch-compile": "`torch.compile`", "jax": "JAX"}


def multiply_add_limit(build: Path) -> float:
    """Operations a second, in a loop that touches no memory."""
    if not (build / "CMakeCache.txt").exists():
        options = ["-G", "Ninja", "-DFUSELET_BENCH=ON", "-DFUSELET_PYTHON=OFF"]
        subprocess.run(["cmake", "-S", ROOT, "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build, "--target", "bench_kernels"], check=True)
    reports = [subprocess.check_output([build / "bench_kernels", "matmul mlp"], text=True) for _ in range(5)]
    return 1e9 * max(map(float, re.findall(r"limit (\d+) GFLOP/s", "".join(reports))))


class OperationCounter:
    """Counts the operations of textbook products and convolutions in PyTorch's step."""

    def count(self, name: str) -> float:
        import torch
        from torch.utils._python_dispatch import TorchDispatchMode
        from torch.utils.flop_counter import flop_registry

        counts = []

        # PyTorch's own FlopCounterMode fails on a gradient penalty.
        class Counting(TorchDispatchMode):
            def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
                result = op(*arguments, **(named or {}))
                if formula := flop_registry.get(op.overloadpacket):
                    counts.append(formula(*arguments, **(named or {}), out_val=result))
                return result

        engine = make_engine("torch", WORKLOADS[name], Settings())
        torch.backends.mkldnn.enabled = name != "lstm"  # oneDNN's recurrent layer hides its products.
        with Counting():
            engine.seconds_per_step(1)
        return sum(counts)


def measure(name: str, options: argparse.Namespace, counter: Remote) -> dict[str, Any]:
    race = time_steps.Race(name, Settings())
    (result,) = time_steps.run_wave([race], options, options.budget)
    if failures := {engine: entry.error for engine, entry in race.entries.items() if entry.error}:
        raise SystemExit(f"{name} failed: {failures}")
    times = {engine: entry.milliseconds for engine, entry in race.entries.items()}
    times["jax"] = min(times["jax"], times.pop("jax-rbg", math.inf))
    if name in RBM_WORKLOADS:
        return result | {"times": times, "operations": RBM_WORKLOADS[name].operations}
    ours, *peers = (peak_megabytes(engine, name) for engine in MEASURED_ENGINES)
    return result | {"times": times, "operations": counter.call("count", name), "peaks": (ours, min(peers))}


def row(result: dict[str, Any], limit: float) -> list[str]:
    times = result["times"]
    return [
        result["workload"],
        str(time_steps.ALL_WORKLOADS[result["workload"]].batch_size),
        *(f"{float(f'{times[e]:.3g}'):g}" if e in times else "" for e in ("fuselet", *PEERS)),
        f"**{result['ratio']:.2f}x**",
        f"{result['target']:g}x",
        f"{result['operations'] / (1e-3 * times['fuselet']) / limit:.0%}",
        "{:.0f} / {:.0f}".format(*result["peaks"]) if "peaks" in result else "",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=[*WORKLOADS, *RBM_WORKLOADS])
    add("--build", type=Path, default=ROOT / "build/bench", help="the native harness's folder")
    add("--chart", type=Path, default=ROOT / "docs/images/speed.png")
    add("--seconds", type=float, default=2.0, help="of timing for each engine and workload")
    parser.set_defaults(device="cpu", engines=time_steps.DEFAULT_ENGINES["cpu"], budget=1800)
    options = parser.parse_args()

    limit, results = multiply_add_limit(options.build), []
    with closing(Remote(OperationCounter)) as counter:
        for name in options.workloads:
            results.append(measure(name, options, counter))
            print(*row(results[-1], limit), flush=True)
    versions = ", ".join(f"{package} {version(package)}" for package in ("torch", "jax", "scikit-learn"))
    print(
        f"\n{cpu_name()}, limit {limit / 1e9:.0f} GFLOP/s. Python {platform.python_version()}, {versions}.\n"
    )
    header = ["Step", "Batch", "Fuselet", *PEERS.values(), "Ratio", "Target", "Share of limit", "Peak MB"]
    print_table(header, [row(result, limit) for result in results])
    draw_chart({result["workload"]: result["times"] for result in results}, cpu_name(), options.chart)
    return any(result["ratio"] < result["target"] for result in results)


if __name__ == "__main__":
    raise SystemExit(main())
