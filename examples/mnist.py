"""Trains a convolutional net on MNIST (LeCun, Cortes and Burges) with the loop one would write in PyTorch.

python examples/mnist.py FOLDER [--device cuda]

FOLDER holds the four IDX files, gzipped or not.
"""

import argparse
import time

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from fuselet.data import DataLoader


def block(in_channels: int, out_channels: int) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


class ConvNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            block(1, 32), block(32, 32), nn.MaxPool2d(2), block(32, 64), block(64, 64), nn.MaxPool2d(2)
        )
        self.dropout = nn.Dropout(0.25)
        self.hidden = nn.Linear(64 * 7 * 7, 128)
        self.output = nn.Linear(128, 10)

    def forward(self, images: fl.Tensor) -> fl.Tensor:
        features = self.dropout(self.features(images).flatten(1))
        return self.output(F.relu(self.hidden(features)))


@fl.no_grad()
def accuracy(net: nn.Module, loader: DataLoader) -> float:
    net.eval()
    correct = sum((net(x).argmax(1) == y).sum().item() for x, y in loader)
    return correct / len(loader.dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a convolutional net on MNIST.")
    parser.add_argument("folder", help="holds MNIST's four IDX files")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", metavar="FILE", help="where to write the trained weights")
    args = parser.parse_args()

    fl.manual_seed(args.seed)
    train = DataLoader(fl.data.load(args.folder, split="train").to(args.device), batch_size=128, shuffle=True)
    test = DataLoader(fl.data.load(args.folder, split="test").to(args.device), batch_size=250)
    net = ConvNet().to(args.device)
    optimizer = fl.optim.Adam(net.parameters(), lr=2e-3)
    schedule = fl.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=args.epochs * len(train))

    for epoch in range(1, args.epochs + 1):
        start = time.perf_counter()
        net.train()
        total_loss = fl.zeros((), device=args.device)
        for x, y in train:
            optimizer.zero_grad()
            loss = F.cross_entropy(net(x), y)
            loss.backward()
            total_loss += loss.detach()
            optimizer.step()
            schedule.step()
        mean_loss = total_loss.item() / len(train)
        seconds = time.perf_counter() - start
        print(
            f"epoch {epoch}: {seconds:.1f} s, loss {mean_loss:.4f}, test accuracy {accuracy(net, test):.2%}"
        )

    if args.save:
        fl.save(net.state_dict(), args.save)


if __name__ == "__main__":
    main()
