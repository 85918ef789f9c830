"""A checkpoint between epochs holds all that a run needs to go on."""

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from support.twins import assert_same_state


def start(seed, device):
    fl.manual_seed(seed)
    layers = [nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 2)]
    net = nn.Sequential(*layers).to(device)
    optimizer = fl.optim.AdamW(net.parameters(), lr=0.05)
    return net, optimizer, fl.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=9)


def train_an_epoch(loader, net, optimizer, schedule):
    for x, y in loader:
        optimizer.zero_grad()
        F.cross_entropy(net(x), y).backward()
        optimizer.step()
        schedule.step()


def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(device, tmp_path):
    data = fl.data.TensorDataset(fl.randn(12, 3), fl.randint(2, (12,))).to(device)
    loader = fl.data.DataLoader(data, batch_size=4, shuffle=True)
    unbroken = start(1, device)
    train_an_epoch(loader, *unbroken)
    fl.save(([part.state_dict() for part in unbroken], fl.get_rng_state()), tmp_path / "run")
    train_an_epoch(loader, *unbroken)

    resumed = start(2, device)
    states, random_state = fl.load(tmp_path / "run")
    for part, state in zip(resumed, states, strict=True):
        part.load_state_dict(state)
    fl.set_rng_state(random_state)
    train_an_epoch(loader, *resumed)
    assert_same_state(resumed[0], unbroken[0], tolerance=0)
