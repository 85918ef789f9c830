"""Bayesian SegNet labels each pixel of scenes composed of MNIST digits, and says where it is unsure.

python examples/segnet.py FOLDER [--device cuda]

The picture's rows are test scenes, their true labels, the prediction, its errors and its entropy.
"""

import argparse
import colorsys

import numpy as np

import fuselet as fl

SIDE, DIGITS, BACKGROUND = 48, 3, 10

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", help="holds MNIST's four IDX files")
parser.add_argument("--device", default="cpu")
parser.add_argument("--scenes", type=int, default=20_000, help="to train on; a hundredth as many test")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--out", default="segnet.png")
args = parser.parse_args()
random = np.random.default_rng(0)


def compose(split: str, count: int) -> tuple[fl.Tensor, fl.Tensor]:
    """Digits of any brightness, which may overlap, on noise. A pixel goes to the top digit that inks it."""
    digits, classes = (part.numpy() for part in fl.data.load(args.folder, split)[:])
    scenes = 0.3 * random.random((count, 1, SIDE, SIDE), np.float32)
    labels = np.full((count, SIDE, SIDE), BACKGROUND)
    for scene, label in zip(scenes, labels, strict=True):
        for index in random.integers(len(digits), size=DIGITS):
            ink = digits[index, 0, 2:-2, 2:-2]
            place = tuple(
                slice(start, start + len(ink)) for start in random.integers(SIDE - len(ink) + 1, size=2)
            )
            scene[0][place] += ink * (random.uniform(0.5, 1) - scene[0][place])
            label[place][ink > 0.5] = classes[index]
    return fl.tensor(scenes, device=args.device), fl.tensor(labels, device=args.device)


fl.manual_seed(0)
net = fl.models.BayesianSegNet(
    num_classes=11, in_channels=1, widths=(16, 32, 64), depths=(1, 2, 2), dropout=0.1
).to(args.device)
trainer = fl.Trainer(net, fl.optim.Adam(net.parameters(), lr=1e-2), schedule="one_cycle")
trainer.fit(compose("train", args.scenes), args.epochs, batch_size=16)

scenes, labels = compose("test", max(args.scenes // 100, 8))
sampled = fl.uncertainty.mc_dropout(net, scenes, samples=20)
for name, scores in ("weight averaging", trainer.predict(scenes)), ("Monte Carlo dropout", sampled.mean):
    accuracy, overlap = fl.metrics.Accuracy(), fl.metrics.IoU()
    accuracy.update(scores, labels)
    overlap.update(scores, labels)
    print(f"{name}: pixel accuracy {accuracy.compute():.2%}, mean IoU {overlap.compute():.2%}")
guesses, inked = sampled.mean.argmax(1), labels != BACKGROUND
wrong = guesses != labels
right_entropy, wrong_entropy = (sampled.entropy[inked & where].mean() for where in (~wrong, wrong))
print(f"entropy of digits' pixels: {right_entropy:.2f} nats where right, {wrong_entropy:.2f} where wrong")

palette = scenes.new_tensor(
    [*(colorsys.hsv_to_rgb(digit / 10, 1 - digit % 2 / 2, 1) for digit in range(10)), (0, 0, 0)]
)
coloured = [palette[classes].movedim(3, 1) for classes in (labels, guesses)]
rows = [scenes, *coloured, wrong[:, None].float(), sampled.entropy[:, None] / sampled.entropy.max()]
fl.data.save_image(fl.cat([row[:8].expand(-1, 3, -1, -1) for row in rows]), args.out, pad_value=0.5)
