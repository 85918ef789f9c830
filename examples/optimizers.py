"""Races every optimizer on one convex problem: softmax regression of 8x8 digits, with an L2 penalty.

The data is the UCI optical digits (Alpaydin and Kaynak) that scikit-learn ships, so nothing is downloaded.

    python examples/optimizers.py --plot optimizers.png
"""

import argparse
import time
from functools import partial

from sklearn.datasets import load_digits

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn, optim

OPTIMIZERS = {
    "SGD": partial(optim.SGD, lr=1.0),
    "Nesterov": partial(optim.SGD, lr=1.0, momentum=0.9, nesterov=True),
    "AdaGrad": partial(optim.Adagrad, lr=0.3),
    "AdaDelta": partial(optim.Adadelta, lr=5.0),
    "RMSprop": partial(optim.RMSprop, lr=0.01),
    "Adam": partial(optim.Adam, lr=0.1),
    "L-BFGS": partial(optim.LBFGS, max_iter=5, max_eval=25, line_search_fn="strong_wolfe"),
    "Newton, CG": partial(optim.Newton, method="cg"),
    "Newton, explicit": partial(optim.Newton, method="explicit", damping=1e-6),
}


def train(name: str, x: fl.Tensor, y: fl.Tensor, steps: int) -> tuple[nn.Module, list[float], list[float]]:
    """Returns the net, and the seconds and the loss before each step."""
    fl.manual_seed(0)
    net = nn.Linear(64, 10, device=x.device, dtype=x.dtype)
    optimizer = OPTIMIZERS[name](net.parameters())

    def closure() -> fl.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(net(x), y) + fl.regularize.l2(net.weight, 1e-3)
        if not optimizer.calls_backward:  # Newton differentiates twice, so it does that itself.
            loss.backward()
        return loss

    start, seconds, losses = time.perf_counter(), [], []
    for _ in range(steps // 40 if optimizer.needs_closure else steps):
        seconds.append(time.perf_counter() - start)
        losses.append(optimizer.step(closure).item())
        if len(losses) > 1 and abs(losses[-2] - losses[-1]) < 1e-12:
            break
    return net, seconds, losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=600, help="second-order methods take a fortieth as many")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plot", metavar="FILE", help="draws the distance to the optimum against time")
    options = parser.parse_args()

    pixels, labels = load_digits(return_X_y=True)
    x, y = fl.tensor(pixels / 16, device=options.device), fl.tensor(labels, device=options.device)
    curves = {}
    for name in OPTIMIZERS:
        net, seconds, losses = train(name, x[:1200], y[:1200], options.steps)
        curves[name], accuracy = (seconds, losses), fl.metrics.Accuracy()
        accuracy.update(net(x[1200:]), y[1200:])
        print(
            f"{name:17} {len(losses):4} steps {seconds[-1]:6.2f} s  "
            f"loss {losses[-1]:.9f}  test accuracy {accuracy.compute():.1%}"
        )

    if options.plot:
        import matplotlib.pyplot as plt

        best = min(min(losses) for _, losses in curves.values())
        for name, (seconds, losses) in curves.items():
            plt.loglog(seconds[1:], [max(loss - best, 1e-12) for loss in losses[1:]], label=name)
        plt.gca().set(xlabel="seconds", ylabel="loss above the optimum")
        plt.legend()
        plt.savefig(options.plot)


if __name__ == "__main__":
    main()
