"""An RBM with 16 hidden units on thresholded MNIST, whose likelihood is exact.

PyDeep's tutorial reports -142.56 with centering and -149.05 without. Centred, it learns inverted images too.
"""

from common import mnist, parse, saving

import fuselet as fl

args = parse(__doc__, epochs=10, lr=0.01, k=5, batch_size=100)
train, test = mnist(args, "threshold")
for name, flip in ("plain", lambda x: x), ("inverted", lambda x: 1 - x):
    rbm = fl.boltzmann.RBM(784, 16, device=args.device)
    trainer = fl.RBMTrainer(rbm, "pcd", args.k, args.lr, optimizer=fl.optim.Adam)
    trainer.fit(flip(train.images), args.epochs, batch_size=args.batch_size, **saving(args, f"small-{name}"))
    print(f"{name} images: test log-likelihood {rbm.log_likelihood(flip(test.images), 'exact')}")
