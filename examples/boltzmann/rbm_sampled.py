"""An RBM with 500 hidden units on MNIST whose pixels are drawn once from their grey levels.

Salakhutdinov and Murray (2008) report a test log-likelihood of -86.34 by AIS.
With --redraw, training draws the pixels anew in each batch. The test images stay the same.
"""

from common import mnist, parse, saving, score_rbm

import fuselet as fl

args = parse(__doc__, epochs=70, lr=6e-3, k=4, l1_decay=6e-5, ais_steps=15_000, redraw=False)
train, test = mnist(args, "sample")
source = {"data": mnist(args)[0].images, "augment": fl.bernoulli} if args.redraw else {"data": train.images}
rbm = fl.boltzmann.RBM(784, 500, device=args.device)
rbm.offset_1.fill_(0.1)  # Hidden units that start mostly off learn strokes, and are quicker to sample.
# Pixels that were drawn once have noise to learn by heart. The L1 penalty holds that back.
trainer = fl.RBMTrainer(
    rbm, "pcd", args.k, args.lr, chains=200, optimizer=fl.optim.Adam, l1_decay=args.l1_decay
)
trainer.fit(**source, epochs=args.epochs, batch_size=200, **saving(args, "sampled"))
score_rbm(args, rbm, train, test, "sampled")
