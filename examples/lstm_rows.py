"""Classifies MNIST digits (LeCun, Cortes and Burges) with an LSTM that reads each image a row at a time.

python examples/lstm_rows.py FOLDER [--device cuda]

FOLDER holds the four IDX files, gzipped or not.
"""

import argparse
import time

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from fuselet.data import DataLoader


class RowReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(28, 128, batch_first=True)
        self.output = nn.Linear(128, 10)

    def forward(self, images: fl.Tensor) -> fl.Tensor:
        states, _ = self.lstm(images[:, 0])
        return self.output(states[:, -1])


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains an LSTM on the rows of MNIST's images.")
    parser.add_argument("folder", help="holds MNIST's four IDX files")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    fl.manual_seed(args.seed)
    train = DataLoader(fl.data.load(args.folder, split="train").to(args.device), batch_size=64, shuffle=True)
    test = DataLoader(fl.data.load(args.folder, split="test").to(args.device), batch_size=500)
    net = RowReader().to(args.device)
    optimizer = fl.optim.Adam(net.parameters())
    schedule = fl.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=args.epochs * len(train))

    for epoch in range(1, args.epochs + 1):
        start = time.perf_counter()
        for x, y in train:
            optimizer.zero_grad()
            F.cross_entropy(net(x), y).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        fl.synchronize()
        seconds = time.perf_counter() - start
        with fl.no_grad():
            correct = sum((net(x).argmax(1) == y).sum().item() for x, y in test)
        print(f"epoch {epoch}: {seconds:.1f} s, test accuracy {correct / len(test.dataset):.2%}", flush=True)


if __name__ == "__main__":
    main()
