"""A deep autoencoder of 784-1000-500-250-30 units, pre-trained as a stack of RBMs and then unrolled.

Hinton and Salakhutdinov (2006) report a squared error of 3.00 for a test image of MNIST, and 13.87 for PCA.
"""

from common import IMAGE, mnist, parse, saving

import fuselet as fl

args = parse(__doc__, pretraining_epochs=5, epochs=30, lr=1e-3)
train, test = mnist(args)
dbn = fl.boltzmann.DBN([784, 1000, 500, 250, 30], top="gaussian", device=args.device)
fl.DBNTrainer(dbn, lr=2e-3).fit(train.images, 4 * args.pretraining_epochs, **saving(args, "stack"))

net = dbn.to_autoencoder()
logits = fl.nn.Sequential(net.encoder, net.decoder[:-1])  # The same layers, without the last sigmoid.
optimizer = fl.optim.Adam(net.parameters(), args.lr)
trainer = fl.Trainer(logits, optimizer, fl.nn.BCEWithLogitsLoss(), schedule="one_cycle")
trainer.fit((train.images, train.images), args.epochs, batch_size=200, **saving(args, "autoencoder"))

with fl.no_grad():
    restored = net(test.images)
print(f"squared error of a test image: {(restored - test.images).square().sum(1).mean().item():.2f}")
if args.out:
    pairs = fl.stack([test.images[:32].view(4, 8, -1), restored[:32].view(4, 8, -1)], 1).flatten(0, 2)
    fl.boltzmann.draw_samples(pairs, IMAGE, args.out / "autoencoder.png")
