"""A deep Boltzmann machine of 784-500-1000 units on MNIST whose pixels are drawn once from their grey levels.

Salakhutdinov and Hinton (2009) report a variational bound of -84.62 on the test log-likelihood.
"""

import sampled
from common import IMAGE, mnist, parse, saving

import fuselet as fl

args = parse(__doc__, **sampled.OPTIONS, top_epochs=5, epochs=30, lr=5e-3, ais_steps=15_000)
train, test = mnist(args, "sample")
bottom = sampled.trained_rbm(args, train.images)

top = fl.boltzmann.RBM(500, 1000, device=args.device)
top.offset_1.fill_(0.1)
trainer = fl.RBMTrainer(top, lr=args.lr, chains=250, optimizer=fl.optim.Adam, l1_decay=args.l1_decay)
codes = fl.bernoulli(bottom.features(train.images))
trainer.fit(codes, args.top_epochs, batch_size=250, **saving(args, "dbm-top"))

dbm = fl.boltzmann.DBM.from_rbms([bottom, top], share=0.7)
joint = fl.DBMTrainer(dbm, **sampled.settings(args, dbm, args.lr), clamped_sweeps=2)
joint.fit(train.images, args.epochs, batch_size=sampled.BATCH, **saving(args, "dbm"))

for method in "ais", "reverse_ais":
    log_z = dbm.log_partition(method, data=train.images, steps=args.ais_steps)
    print(f"variational bound: test {dbm.variational_bound(test.images, log_z)}")
in_use = (dbm.features(test.images[:2000]).std(0) > 0.1).sum().item()
print(f"{in_use} top units have a mean whose standard deviation over the images is above 0.1")
if args.out:
    fl.boltzmann.draw_filters(dbm, IMAGE, args.out / "dbm-filters.png", layer=2, count=64)
    fl.boltzmann.draw_samples(dbm.sample(64, steps=5000, means=True), IMAGE, args.out / "dbm-samples.png")
