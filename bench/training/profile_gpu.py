"""Prints the timeline of one training step on a GPU: each kernel's start, duration and name.

PyTorch's profiler sees every kernel of the process, whichever library launched it.
"""

import argparse
import time

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from engines import ENGINES, Engine, Settings, make_engine
from fuselet import _core
from workloads import WORKLOADS

STEPS = 8


def host_microseconds(engine: Engine) -> float:
    """The time to queue a step. Few enough are queued that the host never waits."""
    engine.finish()
    start = time.perf_counter()
    for batch in engine.batches[:4]:
        engine.step(*batch)
    return (time.perf_counter() - start) / 4 * 1e6


def print_timeline(engine: Engine) -> None:
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        engine.seconds_per_step(STEPS)
    events = [event for event in profiler.events() if event.device_type == DeviceType.CUDA]
    events.sort(key=lambda event: event.time_range.start)
    last_step = events[-(len(events) // STEPS) :]
    for event in last_step:
        start = event.time_range.start - last_step[0].time_range.start
        print(f"{start:9.1f} {event.time_range.elapsed_us():7.1f}  {event.name[:100]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", help="add :bfloat16 for autocast")
    parser.add_argument("--engine", choices=ENGINES, default="fuselet")
    options = parser.parse_args()
    for workload in options.workloads:
        name, _, precision = workload.partition(":")
        engine = make_engine(options.engine, WORKLOADS[name], Settings("cuda", precision or "float32"))
        engine.warm_up()
        step = engine.seconds_per_step(100) * 1e6
        host = min(host_microseconds(engine) for _ in range(5))
        print(f"== {workload}: {step:.1f} µs a step, and {host:.1f} µs on the host")
        print_timeline(engine)
        if options.engine == "fuselet":
            print(_core.describe_last_plan("cuda"), flush=True)


if __name__ == "__main__":
    main()
