"""An RBM with 500 hidden units on MNIST whose pixels are drawn once from their grey levels.

Salakhutdinov and Murray (2008) report a test log-likelihood of -86.34 by AIS.
"""

from common import RBM_OPTIONS, mnist, parse, score_rbm, train_rbm

args = parse(__doc__, **RBM_OPTIONS)
train, test = mnist(args, "sample")
score_rbm(args, train_rbm(args, train.images, "sampled"), train, test, "sampled")
