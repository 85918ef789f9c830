"""An RBM with 500 hidden units on thresholded MNIST.

PyDeep's tutorial reports a test log-likelihood of -84.86 by AIS, and -96.61 by reverse AIS.
"""

from common import RBM_OPTIONS, mnist, parse, score_rbm, train_rbm

args = parse(__doc__, **RBM_OPTIONS)
train, test = mnist(args, "threshold")
score_rbm(args, train_rbm(args, train.images, "thresholded"), train, test, "thresholded")
