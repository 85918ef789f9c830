"""`fuselet demo`: a classifier, an RBM and a GAN on the 8x8 digits of Alpaydin and Kaynak."""

from __future__ import annotations

import argparse
import io
import itertools
import time
from pathlib import Path

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from fuselet._extras import needs_extra
from fuselet.cli import output
from fuselet.cli.arguments import Subparsers, add_device, positive
from fuselet.data.grid import as_picture
from fuselet.serialization import atomic

_TEST_IMAGES = 360
_SIDE = 10  # Of each grid, in digits.
_ZOOM = 4


def register(commands: Subparsers) -> None:
    parser = commands.add_parser("demo", help="train a classifier, an RBM and a GAN on handwritten digits")
    parser.add_argument("--epochs", type=positive, default=20, help="passes over the data (default: 20)")
    output.add_options(parser, "a PNG file (default: fuselet-demo.png, with a number if that name is taken)")
    add_device(parser)
    parser.set_defaults(command=demo)


def demo(args: argparse.Namespace) -> None:
    epochs, device, out = args.epochs, args.device, _picture_file(args.out, args.overwrite)
    fl.manual_seed(0)
    images, labels = _shuffled_digits(device)
    net = _trained_classifier(images, labels, epochs, device)
    panels = {
        "Test digits, a row for each verdict": _rows_by_verdict(net, images[:_TEST_IMAGES]),
        "Samples of the RBM": _sample_rbm(fl.boltzmann.binarize(images), epochs, device),
        "Samples of the GAN, a row for each digit": _sample_gan(images, labels, net, epochs, device),
    }
    _draw(panels, out)


def _picture_file(name: str | None, overwrite: bool) -> Path:
    usual = (f"fuselet-demo-{run}.png" if run > 1 else "fuselet-demo.png" for run in itertools.count(1))
    path = output.claim(name or next(n for n in usual if overwrite or not Path(n).exists()), overwrite)
    if path.suffix.lower() != ".png":
        raise ValueError(f"the picture needs a file that ends in .png, not {path}")
    return path


def _trained_classifier(images: fl.Tensor, labels: fl.Tensor, epochs: int, device: str) -> nn.Module:
    from tqdm import trange

    train = fl.data.TensorDataset(images[_TEST_IMAGES:], labels[_TEST_IMAGES:])
    loader = fl.data.DataLoader(train, batch_size=64, shuffle=True, drop_last=True)
    net = _network().to(device)
    optimizer = fl.optim.Adam(net.parameters(), lr=5e-3)
    schedule = fl.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, epochs * len(loader))

    start = time.perf_counter()
    with trange(epochs, desc="training", unit="epoch") as progress:
        for _ in progress:
            for x, y in loader:
                optimizer.zero_grad()
                loss = F.cross_entropy(net(x), y)
                loss.backward()
                optimizer.step()
                schedule.step()
            progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)
    print(f"classifier: {epochs * len(loader)} steps in {time.perf_counter() - start:.2f} s")

    with fl.no_grad():
        correct = net.eval()(images[:_TEST_IMAGES]).argmax(1) == labels[:_TEST_IMAGES]
    print(f"test accuracy: {correct.float().mean().item():.1%} on {_TEST_IMAGES} images")
    return net


def _sample_rbm(images: fl.Tensor, epochs: int, device: str) -> fl.Tensor:
    train, test = images[_TEST_IMAGES:], images[:_TEST_IMAGES]
    rbm = fl.boltzmann.RBM(64, 20, device=device)
    trainer = fl.RBMTrainer(rbm, k=5, lr=0.03, optimizer=fl.optim.Adam)
    start = time.perf_counter()
    trainer.fit(train, 5 * epochs, progress=False)
    print(f"RBM: {trainer.updates} steps in {time.perf_counter() - start:.2f} s")
    print(f"test log-likelihood: {rbm.log_likelihood(test)}")
    return rbm.sample(_SIDE * _SIDE, means=True).reshape(-1, *images.shape[1:])


def _sample_gan(
    images: fl.Tensor, labels: fl.Tensor, judge: nn.Module, epochs: int, device: str
) -> fl.Tensor:
    gan = fl.gan.DCGAN(images.shape[1:], classes=10, latent_size=32, width=16).to(device)
    trainer = fl.GANTrainer(gan, lr=2e-3, diff_augment=False)
    start = time.perf_counter()
    trainer.fit((images[_TEST_IMAGES:], labels[_TEST_IMAGES:]), 3 * epochs, progress=False)
    print(f"GAN: {trainer.updates} steps in {time.perf_counter() - start:.2f} s")
    asked = fl.arange(1000, device=device) % 10
    with fl.no_grad():
        agreement = (judge(gan.sample(len(asked), asked)).argmax(1) == asked).float().mean().item()
    print(f"the classifier sees the digit that was asked for in {agreement:.1%} of its samples")
    return gan.sample(_SIDE * _SIDE, fl.arange(_SIDE * _SIDE) // _SIDE)


@fl.no_grad()
def _rows_by_verdict(net: nn.Module, images: fl.Tensor) -> fl.Tensor:
    """The first images that the net takes for each digit, and blanks where there are too few."""
    verdicts, blanks = net(images).argmax(1), fl.zeros_like(images[:_SIDE])
    return fl.cat([fl.cat([images[verdicts == digit], blanks])[:_SIDE] for digit in range(10)])


def _draw(panels: dict[str, fl.Tensor], out: Path) -> None:
    from PIL import Image, ImageDraw

    grids = [as_picture(fl.data.make_grid(1 - x, _SIDE, padding=1, pad_value=1)) for x in panels.values()]
    side, margin = _ZOOM * grids[0].width, 32
    picture = Image.new("L", (len(grids) * (side + margin) + margin, side + 2 * margin), "white")
    for index, (title, grid) in enumerate(zip(panels, grids, strict=True)):
        left = margin + index * (side + margin)
        picture.paste(grid.resize((side, side), Image.Resampling.NEAREST), (left, 3 * margin // 2))
        ImageDraw.Draw(picture).text((left, margin // 2), title, "black", font_size=18)
    picture.save(content := io.BytesIO(), "png")
    atomic.write(out, content.getvalue())
    print(f"the picture is in {out}")


def _shuffled_digits(device: str) -> tuple[fl.Tensor, fl.Tensor]:
    with needs_extra("demo", "the demo"):
        from sklearn.datasets import load_digits
    digits = load_digits()
    images = fl.tensor(digits.images[:, None] / 16, dtype=fl.float32, device=device)
    order = fl.randperm(len(images), device=device)
    return images[order], fl.tensor(digits.target, dtype=fl.int64, device=device)[order]


def _network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.25), nn.Linear(64 * 4 * 4, 10)),
    )
