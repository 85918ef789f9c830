"""`fuselet demo`: trains a classifier and an RBM on scikit-learn's 8x8 digits (Alpaydin and Kaynak)."""

from __future__ import annotations

import time

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn

_TEST_IMAGES = 360
_SHADES = " .+#"


def demo(epochs: int, device: str) -> None:
    fl.manual_seed(0)
    images, labels = _shuffled_digits(device)
    _classify(images, labels, epochs, device)
    _generate(fl.boltzmann.binarize(images), epochs, device)


def _classify(images: fl.Tensor, labels: fl.Tensor, epochs: int, device: str) -> None:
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
    print(f"{epochs * len(loader)} steps on {len(train)} images in {time.perf_counter() - start:.2f} s")

    with fl.no_grad():
        correct = net.eval()(images[:_TEST_IMAGES]).argmax(1) == labels[:_TEST_IMAGES]
    print(f"test accuracy: {correct.float().mean().item():.1%} on {_TEST_IMAGES} images")


def _generate(images: fl.Tensor, epochs: int, device: str) -> None:
    train, test = images[_TEST_IMAGES:], images[:_TEST_IMAGES]
    rbm = fl.boltzmann.RBM(64, 20, device=device)
    trainer = fl.RBMTrainer(rbm, k=5, lr=0.03, optimizer=fl.optim.Adam)
    start = time.perf_counter()
    trainer.fit(train, 5 * epochs, progress=False)
    print(f"\nRBM: {trainer.updates} steps on the same digits in {time.perf_counter() - start:.2f} s")
    print(f"test log-likelihood: {rbm.log_likelihood(test)}. Its samples:\n")
    shades = (rbm.sample(6, means=True) * (len(_SHADES) - 1)).round().long().reshape(-1, 8, 8)
    for line in shades.transpose(0, 1).tolist():
        print("".join(2 * _SHADES[shade] for row in line for shade in row))


def _shuffled_digits(device: str) -> tuple[fl.Tensor, fl.Tensor]:
    try:
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise ImportError("the demo takes its digits from scikit-learn: pip install scikit-learn") from error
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
