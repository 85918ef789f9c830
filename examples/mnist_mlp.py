"""A multilayer perceptron with dropout on MNIST, after Srivastava et al. (2014). It sees no geometry.

python examples/mnist_mlp.py FOLDER [--device cuda]
"""

import argparse

import fuselet as fl
import fuselet.nn.functional as F

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", help="holds MNIST's four IDX files")
parser.add_argument("--device", default="cpu")
parser.add_argument("--epochs", type=int, default=50)
parser.add_argument("--holdout", type=int, default=0, help="training images to validate on instead")
args = parser.parse_args()

fl.manual_seed(0)
data = fl.data.load(args.folder, split="train").to(args.device)
kept = len(data) - args.holdout
train = fl.data.DataLoader(fl.data.TensorDataset(*data[:kept]), batch_size=200, shuffle=True)
net = fl.models.MLP([784, 512, 256, 256, 10], dropout=0.1, input_dropout=0.4, batch_norm=True).to(args.device)
optimizer = fl.optim.AdamW(net.parameters(), lr=5e-3, weight_decay=0.05)
schedule = fl.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=args.epochs * len(train))


@fl.no_grad()
def error(images: fl.Tensor, labels: fl.Tensor) -> float:
    return (net.eval()(images).argmax(1) != labels).float().mean().item()


for epoch in range(1, args.epochs + 1):
    net.train()
    for x, y in train:
        optimizer.zero_grad()
        F.cross_entropy(net(x), y, label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    print(f"epoch {epoch}" + (f": validation error {error(*data[kept:]):.2%}" if args.holdout else ""))

if not args.holdout:
    print(f"test error {error(*fl.data.load(args.folder, split='test').to(args.device)[:]):.2%}")
