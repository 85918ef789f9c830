"""An RBM with 500 hidden units on MNIST whose pixels are drawn once from their grey levels.

Salakhutdinov and Murray (2008) report a test log-likelihood of -86.34 by AIS.
"""

import sampled
from common import mnist, parse, score_rbm

args = parse(__doc__, **sampled.OPTIONS, ais_steps=20_000)
train, test = mnist(args, "sample")
score_rbm(args, sampled.trained_rbm(args, train.images), train, test, "sampled")
