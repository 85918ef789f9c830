"""The perceptron rule and the delta rule on MNIST. The picture shows the weights of each class's unit.

python examples/perceptron.py FOLDER [--device cuda]
"""

import argparse

import fuselet as fl

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", help="holds MNIST's four IDX files")
parser.add_argument("--device", default="cpu")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--out", default="perceptron.png")
args = parser.parse_args()

fl.manual_seed(0)
images, labels = fl.data.load(args.folder, split="train").to(args.device)[:]
test_images, test_labels = fl.data.load(args.folder, split="test").to(args.device)[:]

weights = []
for rule in ("perceptron", "delta"):
    units = fl.models.Perceptron(28 * 28, classes=10, rule=rule).to(args.device)
    units.fit(images, labels, epochs=args.epochs, lr=0.01, batch_size=50)
    print(f"{rule} rule: test accuracy {(units.predict(test_images) == test_labels).float().mean():.2%}")
    weights.append(units.weight.detach().view(10, 1, 28, 28))

fl.data.save_image(fl.cat(weights), args.out, nrow=10, normalize=True, scale_each=True)
