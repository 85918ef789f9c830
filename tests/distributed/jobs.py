"""The programs that `test_mpi.py` starts: `jobs.py NAME FOLDER`. Each leaves its results in FOLDER."""

import os
import signal
import sys
from pathlib import Path

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from support.training import At, blobs, fit_stripes, stripes, timeless


def plain_net():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


def plain_loop(samples, batch_size):
    fl.manual_seed(fl.distributed.rank())  # The ranks need not start alike.
    net = plain_net()
    optimizer = fl.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
    loader = fl.data.DataLoader(fl.data.as_dataset(blobs(samples)), batch_size, shuffle=True)
    loader = fl.distributed.parallelize(net, loader)
    for _ in range(2):
        for x, y in loader:
            optimizer.zero_grad()
            F.cross_entropy(net(x), y).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.5)
            optimizer.step()
    return {"weights": net.state_dict()}


def trainer(samples, batch_size):
    fl.manual_seed(fl.distributed.rank())
    net = plain_net()
    if batch_size == "full":
        optimizer, clip_norm = (
            fl.optim.LBFGS(net.parameters(), max_iter=2, line_search_fn="strong_wolfe"),
            None,
        )
    else:
        optimizer, clip_norm = fl.optim.Adam(net.parameters(), lr=0.05), 0.5
    history = fl.Trainer(net, optimizer, metrics="f1", clip_norm=clip_norm).fit(
        blobs(samples),
        2,
        batch_size=batch_size,
        sample_weight=[1 + i % 4 for i in range(samples)],
        validation=blobs(samples // 2 + 1, seed=1),
        progress=False,
    )
    return {"weights": net.state_dict(), "history": timeless(history)}


def comparisons(batch_size):
    """`batch_size` is that of all ranks together. The last batches have 7 samples, 1, and none to spare."""
    size = batch_size // fl.distributed.world_size()
    results = {f"trainer {samples}": trainer(samples, size) for samples in (31, 25, 24)}
    results["line search"] = trainer(7, "full")
    return results | {"plain loop": plain_loop(31, size)}


def exchanges():
    rank = fl.distributed.rank()
    fl.distributed.collectives._BUCKET_ELEMENTS = 4
    parts = [
        fl.full((size,), rank + 1, dtype=dtype) for size in (3, 2, 5) for dtype in (fl.bfloat16, fl.int64)
    ]
    only_mine, nobodys = nn.Parameter(fl.ones(2)), nn.Parameter(fl.ones(2))
    only_mine.grad = fl.full((2,), 6.0) if rank else None
    fl.distributed.average_gradients([only_mine, nobodys])
    return {
        "totals": [part.tolist() for part in fl.distributed.total(*parts)],
        "gradients": [only_mine.grad.tolist(), nobodys.grad],
        "gathered": fl.distributed.gather("rank" * rank),
    }


def resuming(folder):
    streams = []
    unbroken = fit_stripes(1, callbacks=[At(1, lambda _: streams.append(fl.rand(()).item()))], progress=True)
    stop = At(3, lambda _: fl.distributed.rank() and os.kill(os.getpid(), signal.SIGINT))
    try:
        fit_stripes(1, out=folder / f"run of rank {fl.distributed.rank()}", callbacks=[stop])
    except KeyboardInterrupt:
        resumed = fit_stripes(2, out=folder / f"run of rank {fl.distributed.rank()}", resume=True)
    runs = [
        {"weights": run.model.state_dict(), "history": timeless(run.history)} for run in (unbroken, resumed)
    ]
    return {"runs": runs, "streams": streams}


def adversaries(folder):
    def fit(seed, **options):
        fl.manual_seed(seed + fl.distributed.rank())
        gan = fl.gan.DCGAN(image_shape=(1, 8, 8))
        fl.GANTrainer(gan).fit(stripes(13), batch_size=3, progress=False, **options)
        return gan.state_dict()

    fit(1, updates=3, out=folder / "gan")
    return [fit(1, updates=4), fit(3, updates=4, out=folder / "gan", resume=True), fit(1, updates=3)]


def everything(folder):
    print("hello from rank", fl.distributed.rank())
    results = {"exchanges": exchanges(), "resuming": resuming(folder), "threads": fl.get_num_threads()}
    fl.save(
        results | comparisons(12) | {"gan": adversaries(folder)}, folder / f"rank {fl.distributed.rank()}"
    )


def failing(action):
    def job(folder):
        fit_stripes(1, epochs=10**6, callbacks=[At(2, lambda _: fl.distributed.rank() and action())])

    return job


def on_gpus(folder):
    trainer = fit_stripes(1, fl.distributed.device(), epochs=1)
    fl.save([str(trainer.device), trainer.model.state_dict()], folder / f"rank {fl.distributed.rank()}")


def endless(folder):
    fit_stripes(1, epochs=10**6, out=folder, callbacks=[At(1, lambda _: print("training", flush=True))])


JOBS = {
    "everything": everything,
    "on_gpus": on_gpus,
    "endless": endless,
    "raise": failing(lambda: 1 / 0),
    "exit": failing(lambda: sys.exit(0)),
    "kill": failing(lambda: os.kill(os.getpid(), signal.SIGKILL)),
    "diverge": failing(fl.distributed.barrier),
}

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fl.distributed.init()
    JOBS[sys.argv[1]](Path(sys.argv[2]))
