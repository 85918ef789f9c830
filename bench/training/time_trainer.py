"""Times `Trainer.fit` beside bare steps on ready batches, or with --ranks, one MPI rank beside several."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import fuselet as fl
from fuselet.train.recipe import augmentation
from report import cpu_name, print_table
from workloads import CLASSES, WORKLOADS

Turn = Callable[[int], None]


def contestants(name: str, device: str) -> dict[str, Turn]:
    """Each makes as many updates as it is told."""
    workload = WORKLOADS[name]
    size, shape = workload.batch_size, workload.sample_shape
    net = workload.nets[0](fl.nn).to(device)
    optimizer = fl.optim.Adam(net.parameters())
    pixels, labels = fl.randint(256, (256 * size, *shape), dtype=fl.uint8), fl.randint(CLASSES, (256 * size,))
    is_image = len(shape) == 3
    data = fl.data.ImageDataset(pixels, labels) if is_image else fl.data.as_dataset(pixels / 255, labels)
    data = data.to(device)
    augment = augmentation(shape, flip=True) if is_image else None
    x, y = data[fl.arange(size)]

    def update(x: fl.Tensor, y: fl.Tensor) -> None:
        optimizer.zero_grad()
        fl.nn.functional.cross_entropy(net(x), y).backward()
        optimizer.step()

    def bare(updates: int) -> None:
        for _ in range(updates):
            update(x, y)

    def loader(updates: int) -> None:
        batches = fl.data.Batches(data, size, shuffle=True, transform=augment)
        for done in range(0, updates, len(batches)):
            for _, batch in zip(range(updates - done), batches, strict=False):
                update(*batch)

    def trainer(updates: int) -> None:
        fl.Trainer(net, optimizer).fit(
            data, updates=updates, batch_size=size, augment=augment, progress=False
        )

    return {"bare steps": bare, "with the loader": loader, "Trainer.fit": trainer}


def milliseconds(turn: Turn, updates: int) -> float:
    start = time.perf_counter()
    turn(updates)
    fl.synchronize()
    return (time.perf_counter() - start) / updates * 1e3


def medians(turns: dict[str, Turn], rounds: int, seconds: float) -> list[float]:
    for turn in turns.values():
        turn(3)
    updates = fl.distributed.broadcast(max(2, round(seconds * 1e3 / milliseconds(turns["Trainer.fit"], 4))))
    times = [[milliseconds(turn, updates) for turn in turns.values()] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def on_ranks(name: str, ranks: int, args: argparse.Namespace) -> float:
    options = ["--worker", f"--device={args.device}", f"--rounds={args.rounds}", f"--seconds={args.seconds}"]
    command = ["mpiexec", "-n", str(ranks), sys.executable, __file__, name, *options]
    return float(subprocess.check_output(command, env=os.environ | {"FUSELET_NUM_THREADS": "1"}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["mlp", "convnet"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a turn")
    parser.add_argument("--ranks", type=int, help="compare so many ranks with one, on one thread each")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        fl.distributed.init()
        turns = contestants(
            args.workloads[0], str(fl.distributed.device()) if args.device == "cuda" else "cpu"
        )
        print(*medians({"Trainer.fit": turns["Trainer.fit"]}, args.rounds, args.seconds))
        return
    rows = []
    for name in args.workloads:
        if args.ranks:
            one, several = on_ranks(name, 1, args), on_ranks(name, args.ranks, args)
            header = ["1 rank", f"{args.ranks} ranks", "samples a second"]
            rows.append([name, f"{one:.3f}", f"{several:.3f}", f"{args.ranks * one / several:.2f}x"])
        else:
            header = list(turns := contestants(name, args.device))
            rows.append([name, *(f"{time:.3f}" for time in medians(turns, args.rounds, args.seconds))])
    print(cpu_name() if args.device == "cpu" else fl.cuda.get_device_name())
    print_table(["ms an update", *header], rows)


if __name__ == "__main__":
    main()
