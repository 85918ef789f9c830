"""An RBM with 500 hidden units on thresholded MNIST.

PyDeep's tutorial reports a test log-likelihood of -84.86 by AIS, and -96.61 by reverse AIS.
"""

from common import mnist, parse, saving, score_rbm

import fuselet as fl

args = parse(__doc__, epochs=60, lr=4e-3, k=5, weight_decay=1e-4, ais_steps=30_000)
train, test = mnist(args, "threshold")
rbm = fl.boltzmann.RBM(784, 500, device=args.device)
trainer = fl.RBMTrainer(
    rbm, "pcd", args.k, args.lr, chains=200, optimizer=fl.optim.Adam, weight_decay=args.weight_decay
)
trainer.fit(train.images, args.epochs, batch_size=200, **saving(args, "thresholded"))
score_rbm(args, rbm, train, test, "thresholded")
