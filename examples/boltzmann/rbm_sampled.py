"""An RBM with 500 hidden units on MNIST whose pixels are drawn once from their grey levels.

Salakhutdinov and Murray (2008) report a test log-likelihood of -86.34 by AIS.
With --redraw, training draws the pixels anew in each batch. The test images stay the same.
"""

from common import SAMPLED_OPTIONS, mnist, parse, sampled_training, score_rbm, train_sampled_rbm

args = parse(__doc__, **SAMPLED_OPTIONS)
train, test = mnist(args, "sample")
score_rbm(args, train_sampled_rbm(args, sampled_training(args, train)), train, test, "sampled")
