"""Dense, convolutional and denoising autoencoders, each with a code of 32 numbers.

python examples/autoencoders.py FOLDER [--device cuda]

The picture's rows are test images, their two reconstructions, noisy copies, and those denoised.
"""

import argparse

import fuselet as fl
import fuselet.nn.functional as F

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", help="images that fl.data.load can read, such as MNIST's IDX files")
parser.add_argument("--device", default="cpu")
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--out", default="autoencoders.png")
args = parser.parse_args()

fl.manual_seed(0)
images, _ = fl.data.load(args.folder, split="train").to(args.device)[:]
test, _ = fl.data.load(args.folder, split="test").to(args.device)[:1000]
nets = {
    "dense": fl.models.DenseAutoencoder(images.shape[1:]),
    "convolutional": fl.models.ConvAutoencoder(images.shape[1:]),
    "denoising": fl.models.ConvAutoencoder(images.shape[1:], noise=0.5),
}

rows = [test]
for name, net in nets.items():
    optimizer = fl.optim.Adam(net.to(args.device).parameters(), lr=3e-3)
    trainer = fl.Trainer(net, optimizer, schedule="one_cycle")
    trainer.fit((images, images), args.epochs, batch_size=64)
    given = net.corrupt(test)
    rebuilt = trainer.predict(given)
    print(f"{name}: mean squared error {F.mse_loss(rebuilt, test):.4f} on test images")
    rows += [given, rebuilt] if net.noise else [rebuilt]

fl.data.save_image(fl.cat([row[:12] for row in rows]), args.out, nrow=12)
