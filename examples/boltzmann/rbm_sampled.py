"""An RBM with 500 hidden units on MNIST whose pixels are drawn once from their grey levels.

Salakhutdinov and Murray (2008) report a test log-likelihood of -86.34 by AIS.
"""

from common import mnist, parse, roughness, saving, score_rbm

import fuselet as fl

args = parse(__doc__, epochs=60, lr=7e-3, k=3, l1_decay=3e-5, smoothing=6e-5, ais_steps=20_000)
train, test = mnist(args, "sample")
rbm = fl.boltzmann.RBM(784, 500, device=args.device)
rbm.offset_1.fill_(0.1)  # Hidden units that start mostly off learn strokes, and are quicker to sample.
trainer = fl.RBMTrainer(
    rbm,
    k=args.k,
    chains=500,
    optimizer=fl.optim.Adam(rbm.parameters(), args.lr, betas=(0.7, 0.999)),
    whitening=True,
    l1_decay=args.l1_decay,
    penalty=lambda model: args.smoothing * roughness(model),
)
trainer.fit(train.images, args.epochs, batch_size=500, **saving(args, "sampled"))
score_rbm(args, rbm, train, test, "sampled")
