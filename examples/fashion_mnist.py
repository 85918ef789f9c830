"""Convolutions with batch norm on Fashion-MNIST (Xiao, Rasul and Vollgraf), built from a pattern.

python examples/fashion_mnist.py FOLDER [--device cuda]
"""

import argparse

import fuselet as fl
import fuselet.nn.functional as F

PATTERN = "INPUT -> [[CONV -> BN -> RELU]*2 -> POOL]*3 -> DROPOUT(0.2) -> FC(256) -> BN -> RELU -> FC"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", help="holds Fashion-MNIST's four IDX files")
parser.add_argument("--device", default="cpu")
parser.add_argument("--epochs", type=int, default=7)
parser.add_argument("--holdout", type=int, default=2400, help="training images to validate on instead")
args = parser.parse_args()

fl.manual_seed(0)
data = fl.data.load(args.folder, split="train").to(args.device)
kept = len(data) - args.holdout
train = fl.data.DataLoader(fl.data.TensorDataset(*data[:kept]), batch_size=128, shuffle=True)
net = fl.models.from_pattern(PATTERN, (1, 28, 28), classes=10).to(args.device)
optimizer = fl.optim.AdamW(net.parameters(), lr=4e-3, weight_decay=0.1)
steps = args.epochs * len(train)
schedule = fl.optim.lr_scheduler.LambdaLR(optimizer, lambda t: min(t / 0.15, (steps - t) / 0.85) / steps)


@fl.no_grad()
def accuracy(images: fl.Tensor, labels: fl.Tensor) -> float:
    guesses = fl.cat([net.eval()(batch).argmax(1) for batch in images.split(200)])
    return (guesses == labels).float().mean().item()


for epoch in range(1, args.epochs + 1):
    net.train()
    for x, y in train:
        mirrored = fl.rand(len(x), 1, 1, 1, device=x.device) < 0.5
        optimizer.zero_grad()
        F.cross_entropy(net(fl.where(mirrored, x.flip(3), x)), y, label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    print(f"epoch {epoch}" + (f": validation accuracy {accuracy(*data[kept:]):.2%}" if args.holdout else ""))

print(f"test accuracy {accuracy(*fl.data.load(args.folder, split='test').to(args.device)[:]):.2%}")
