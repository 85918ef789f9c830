"""Times epochs with augmentation beside the bare steps, and the decoding of a folder of images.

python bench/training/time_loader.py convnet resnet20 [--device cuda] [--augment affine]
python bench/training/time_loader.py resnet20 --stream CIFAR10
python bench/training/time_loader.py --folder CIFAR10
"""

import argparse
import statistics
from collections.abc import Iterable
from itertools import pairwise
from time import perf_counter
from typing import Any

import fuselet as fl
import fuselet.nn.functional as F
from fuselet.data import transforms as T
from workloads import CLASSES, WORKLOADS


def augmentation(name: str, side: int) -> T.Compose:
    warp = T.RandomAffine(10, (0.1, 0.1), (0.9, 1.1), interpolation=T.InterpolationMode.BILINEAR)
    moves = [T.RandomCrop(side, padding=4), T.RandomHorizontalFlip()] if name == "crop" else [warp]
    return T.Compose([*moves, T.Normalize(0.5, 0.25), T.Cutout(side // 4)])


def time_epochs(name: str, options: argparse.Namespace) -> None:
    workload, device = WORKLOADS[name], options.device
    size, shape = workload.batch_size, workload.sample_shape
    images = fl.randint(256, (options.steps * size, *shape), dtype=fl.uint8)
    augment = augmentation(options.augment, shape[-1])
    dataset = fl.data.ImageDataset(images, fl.randint(CLASSES, (len(images),)), transform=augment)
    if options.stream:
        files = fl.data.load(
            options.stream, size=shape[1:], channels=shape[0], transform=augment, stream=True
        )
        dataset = fl.data.random_split(files, [len(images), len(files) - len(images)])[0]
    loader = fl.data.DataLoader(dataset.to(device), size, shuffle=True)
    ready = list(loader)
    net, trained = (workload.nets[0](fl.nn).to(device) for _ in range(2))
    optimizer = fl.optim.Adam(net.parameters())
    marks: list[list[float]] = []

    def now() -> float:
        fl.synchronize()
        return perf_counter()

    @fl.enable_grad()
    def plain_loop(batches: Iterable[Any]) -> float:
        for x, y in batches:
            optimizer.zero_grad()
            F.cross_entropy(net(x), y).backward()
            optimizer.step()
        return now()

    def take_turns(*_: Any) -> None:
        """Runs between the trainer's epochs, so that all three ways meet the same noise."""
        marks.append([now(), plain_loop(ready), plain_loop(loader)])

    fl.Trainer(trained).fit(loader, options.turns + 1, callbacks=[take_turns], progress=False)
    turns = [(b - a, c - b, a - before[2]) for before, (a, b, c) in pairwise(marks)]
    bare = statistics.median(turn[0] for turn in turns) / options.steps
    extra = [statistics.median(turn[way] / turn[0] for turn in turns) - 1 for way in (1, 2)]
    print(f"{name}: bare step {bare * 1e3:.2f} ms, DataLoader {extra[0]:+.1%}, Trainer {extra[1]:+.1%}")


def time_decoding(folder: str) -> None:
    start = perf_counter()
    count = sum(len(fl.data.load(folder, split)) for split in fl.data.splits(folder))
    print(f"{count} images in {perf_counter() - start:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NET", help="convnet, resnet20 or resnet9")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--augment", choices=["crop", "affine"], default="crop")
    parser.add_argument("--steps", type=int, default=20, help="in an epoch")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--stream", metavar="FOLDER", help="decode the images of each batch from its files")
    parser.add_argument("--folder", help="of images to load")
    options = parser.parse_args()
    for name in options.names:
        time_epochs(name, options)
    if options.folder:
        time_decoding(options.folder)


if __name__ == "__main__":
    main()
