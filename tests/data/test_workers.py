import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import fuselet as fl
from fuselet.data import DataLoader, get_worker_info


class Samples:
    def __init__(self, function, count=8):
        self.function, self.count = function, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.function(index)


def test_workers_take_turns_and_keep_the_order():
    started = []
    dataset = Samples(lambda i: (fl.ones(2) * i, get_worker_info().id, started[0], os.getpid()))
    batches = list(DataLoader(dataset, 2, num_workers=2, worker_init_fn=started.append))
    values, ids, told, processes = (fl.cat(field).tolist() for field in zip(*batches, strict=True))
    assert values == [[i, i] for i in range(8)]
    assert ids == told == [0, 0, 1, 1] * 2
    assert len(set(processes) - {os.getpid()}) == 2
    assert get_worker_info() is None


def test_random_draws_follow_the_seed_and_never_repeat():
    def epochs(workers):
        fl.manual_seed(1)
        loader = DataLoader(
            Samples(lambda _: fl.tensor([fl.rand(()), np.random.rand()]), 4), num_workers=workers
        )
        return fl.cat([*loader, *loader]).flatten().tolist()

    draws = epochs(2)
    assert len(set(draws)) == 16
    assert epochs(1) == draws


def test_spawned_workers():
    batches = DataLoader(range(4), 2, num_workers=1, multiprocessing_context="spawn")
    assert [batch.tolist() for batch in batches] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_set_is_batched_as_in_pytorch(workers):
    def run(data):
        class Uneven(data.IterableDataset):
            def __iter__(self):
                info = data.get_worker_info()
                return iter(range(10, 17) if info and info.id else range(3))

        return [batch.tolist() for batch in data.DataLoader(Uneven() + Uneven(), 4, num_workers=workers)]

    assert run(fl.data) == run(torch.utils.data)


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda i: {}[f"sample {i}"], {}, KeyError, "sample 0"),
        (lambda i: os._exit(1), {}, RuntimeError, "worker died"),
        (lambda i: time.sleep(600), {"timeout": 0.05}, TimeoutError, "0.05 s"),
    ],
)
def test_a_workers_failure_reaches_the_loop(function, options, error, message):
    with pytest.raises(error, match=message):
        list(DataLoader(Samples(function), num_workers=1, **options))


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_no_worker_outlives_the_program(ending):
    script = f"""if True:
        import os, time, fuselet as fl
        class Slow(list):
            def __getitem__(self, index):
                time.sleep(600 * bool(index))
                return index
        batches = iter(fl.data.DataLoader(Slow(range(9)), num_workers=2, multiprocessing_context="fork"))
        print(next(batches).item(), flush=True)
        {ending}"""
    # The workers hold the output open for as long as they live.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("0\n", "")
