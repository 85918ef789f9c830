"""An RBM with 500 hidden units on thresholded MNIST.

PyDeep's tutorial reports a test log-likelihood of -84.86 by AIS, and -96.61 by reverse AIS.
"""

from common import mnist, parse, score_rbm, train_rbm

args = parse(__doc__, epochs=40, lr=3e-3, k=10, batch_size=200, weight_decay=1e-4, ais_steps=30_000)
train, test = mnist(args, "threshold")
score_rbm(args, train_rbm(args, train.images, "thresholded"), train, test, "thresholded")
