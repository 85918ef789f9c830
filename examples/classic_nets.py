"""Trains any of the classic classifiers from scratch, or a net given as a pattern.

python examples/classic_nets.py MNIST_FOLDER lenet5 [--device cuda]
python examples/classic_nets.py CIFAR_FOLDER resnet20 --epochs 20
python examples/classic_nets.py CIFAR_FOLDER alexnet --size 64
"""

import argparse

import fuselet as fl

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", help="images that fl.data.load can read, with a train and a test split")
parser.add_argument("architecture", help=f"a pattern, or one of {', '.join(fl.models.CLASSIFIERS)}")
parser.add_argument("--device", default="cpu")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--updates", type=int, help="stop sooner, after this many batches")
parser.add_argument("--size", type=int, help="resize the images: AlexNet and ZFNet need about 64 pixels")
parser.add_argument("--lr", type=float, default=3e-3)
args = parser.parse_args()

fl.manual_seed(0)
train, test = (fl.data.load(args.folder, split, size=args.size) for split in ("train", "test"))
train.transform = test.transform = fl.data.transforms.Normalize(*fl.data.channel_statistics(train))
net = fl.models.classifier(args.architecture, train.sample_shape, len(fl.data.classes_of(train)))
fl.summary(net, train.sample_shape)

optimizer = fl.optim.AdamW(net.to(args.device).parameters(), lr=args.lr)
trainer = fl.Trainer(net, optimizer, schedule="one_cycle")
trainer.fit(train, args.epochs, updates=args.updates, batch_size=64)
print(f"test accuracy {trainer.evaluate(test)['accuracy']:.2%}")
