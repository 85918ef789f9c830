"""A deep Boltzmann machine of 784-500-1000 units on MNIST whose pixels are drawn once from their grey levels.

Salakhutdinov and Hinton (2009) report a variational bound of -84.62 on the test log-likelihood.
"""

from common import IMAGE, mnist, parse, saving

import fuselet as fl

args = parse(__doc__, pretraining_epochs=15, epochs=60, lr=4e-3, k=4, l1_decay=2e-5, ais_steps=10_000)
train, test = mnist(args, "sample")
dbm = fl.boltzmann.DBM([784, 500, 1000], device=args.device)
trainer = fl.DBMTrainer(
    dbm, "pcd", args.k, args.lr, optimizer=fl.optim.Adam, l1_decay=args.l1_decay, clamped_sweeps=5
)
trainer.pretrain(train.images, args.pretraining_epochs, lr=0.2, **saving(args, "dbm-stack"))
trainer.fit(train.images, args.epochs, batch_size=200, **saving(args, "dbm"))

for method in "ais", "reverse_ais":
    log_z = dbm.log_partition(method, data=train.images, steps=args.ais_steps)
    print(f"variational bound: test {dbm.variational_bound(test.images, log_z)}")
if args.out:
    fl.boltzmann.draw_filters(dbm, IMAGE, args.out / "dbm-filters.png", layer=2, count=64)
    fl.boltzmann.draw_samples(dbm.sample(64, steps=5000, means=True), IMAGE, args.out / "dbm-samples.png")
