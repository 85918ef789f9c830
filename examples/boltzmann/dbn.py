"""A deep belief net of 784-500-500-2000 units, pre-trained greedily and fine-tuned as a classifier.

Hinton and Salakhutdinov (2006) report a test error of 1.2% on MNIST's grey images, with no augmentation.
"""

from common import mnist, parse, saving

import fuselet as fl

args = parse(__doc__, pretraining_epochs=12, epochs=15, lr=1e-3, dropout=0.2)
train, test = mnist(args)
dbn = fl.boltzmann.DBN([784, 500, 500, 2000], device=args.device)
optimizer = fl.optim.SGD(dbn.parameters(), lr=0.05, momentum=0.9)
# Sparse units learn strokes, which separate the digits far better than units that are on half of the time.
pretrainer = fl.DBNTrainer(dbn, optimizer=optimizer, weight_decay=1e-4, sparsity=0.1)
pretrainer.fit(train.images, 3 * args.pretraining_epochs, **saving(args, "dbn"))

net = fl.nn.Sequential(fl.nn.Dropout(args.dropout), dbn.to_classifier(10))
loss = fl.nn.CrossEntropyLoss(label_smoothing=0.1)
trainer = fl.Trainer(net, fl.optim.Adam(net.parameters(), args.lr), loss, "accuracy", schedule="one_cycle")
trainer.fit(tuple(train), args.epochs, batch_size=200, **saving(args, "classifier"))
print(f"test error: {1 - trainer.evaluate(tuple(test), 1000)['accuracy']:.2%}")
