"""A deep Boltzmann machine of 784-500-1000 units on MNIST whose pixels are drawn once from their grey levels.

Salakhutdinov and Hinton (2009) report a variational bound of -84.62 on the test log-likelihood. This one
grows from the RBM of rbm_sampled.py, which it finds under --out or else trains.
"""

from common import IMAGE, SAMPLED_OPTIONS, mnist, parse, sampled_training, saving, train_sampled_rbm

import fuselet as fl

args = parse(__doc__, **SAMPLED_OPTIONS, deep_epochs=10, deep_lr=1e-3)
train, test = mnist(args, "sample")
training = sampled_training(args, train)
dbm = fl.boltzmann.DBM.from_rbm(train_sampled_rbm(args, training), 1000)
trainer = fl.DBMTrainer(
    dbm,
    "pcd",
    args.k,
    args.deep_lr,
    chains=200,
    optimizer=fl.optim.Adam,
    l1_decay=args.l1_decay,
    clamped_sweeps=4,
)
trainer.fit(epochs=args.deep_epochs, **training, **saving(args, "dbm"))

for method in "ais", "reverse_ais":
    log_z = dbm.log_partition(method, data=train.images, steps=args.ais_steps)
    print(f"variational bound: test {dbm.variational_bound(test.images, log_z)}")
if args.out:
    fl.boltzmann.draw_filters(dbm, IMAGE, args.out / "dbm-filters.png", layer=2, count=64)
    fl.boltzmann.draw_samples(dbm.sample(64, steps=5000, means=True), IMAGE, args.out / "dbm-samples.png")
