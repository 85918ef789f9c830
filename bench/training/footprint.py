"""Measures, beside PyTorch on the CPU, the time to a first step and the memory that steps need."""

import argparse
import re
import statistics
import time
from contextlib import closing
from pathlib import Path

from engines import Settings, engine_class
from remote import Remote
from report import cpu_name, print_table
from workloads import WORKLOADS

ENGINES = ["fuselet", "torch", "torch-nhwc"]


def megabytes(field: str) -> float:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


class Probe:
    def __init__(self, engine: str, workload: str) -> None:
        make = engine_class(engine)
        self.after_import = megabytes("VmRSS")
        self.engine = make(WORKLOADS[workload], Settings())

    def step(self, count: int) -> float:
        """Returns the peak growth since import."""
        self.engine.seconds_per_step(count)
        return megabytes("VmHWM") - self.after_import


def peak_megabytes(engine: str, workload: str) -> float:
    with closing(Remote(Probe, engine, workload)) as probe:
        return probe.call("step", 3)


def start_seconds(engine: str, workload: str) -> float:
    start = time.perf_counter()
    with closing(Remote(Probe, engine, workload)) as probe:
        probe.call("step", 1)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["convnet", "resnet20", "resnet9"])
    workloads = parser.parse_args().workloads
    starts = [statistics.median(start_seconds(e, "lenet") for _ in range(3)) for e in ENGINES[:2]]
    rows = [["seconds to lenet's first step", *(f"{s:.2f}" for s in starts), "-", "-", "0.40"]]
    for workload in workloads:
        peaks = [peak_megabytes(engine, workload) for engine in ENGINES]
        share = f"{peaks[0] / min(peaks[1:]):.2f}"
        rows.append([f"{workload}, peak MB", *(f"{peak:.0f}" for peak in peaks), share, "0.60"])
    print(cpu_name())
    print_table(["", *ENGINES, "share", "at most"], rows)


if __name__ == "__main__":
    main()
