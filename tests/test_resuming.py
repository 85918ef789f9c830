"""A checkpoint between epochs holds all that a run needs to go on."""

import io
import pickle

import numpy as np
import pytest
import safetensors.numpy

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


def through_a_file(state):
    fl.save(state, file := io.BytesIO())
    return fl.load(io.BytesIO(file.getvalue()))


@pytest.mark.large
@pytest.mark.parametrize("copied", [through_a_file, lambda state: pickle.loads(pickle.dumps(state))])
def test_sums_over_trained_filters_round_as_before(copied, device):
    def start():
        convolutions = nn.Conv2d(4, 8, 4, 2, 1), nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 1)
        net = nn.Sequential(nn.utils.spectral_norm(convolutions[0]), nn.utils.weight_norm(convolutions[1]))
        net = net.append(convolutions[2]).to(device)
        return net, fl.optim.Adam(net.parameters(), lr=0.1)

    def train(net, optimizer):
        for _ in range(2):
            optimizer.zero_grad()
            net(x).square().mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1e-3)
            optimizer.step()

    x, unbroken, resumed = fl.rand(8, 4, 8, 8, device=device), start(), start()
    train(*unbroken)
    for part, twin in zip(unbroken, resumed, strict=True):
        twin.load_state_dict(copied(part.state_dict()))
    train(*unbroken)
    train(*resumed)
    assert_same_state(resumed[0], unbroken[0], tolerance=0)


def test_a_file_is_row_major_whatever_order_it_records(tmp_path):
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    fl.save({"x": fl.tensor(values).permute(2, 0, 1)}, path := tmp_path / "file")
    loaded = np.from_dlpack(fl.load(path)["x"])
    assert loaded.strides == values.transpose(2, 0, 1).strides
    assert (
        loaded.tolist()
        == safetensors.numpy.load_file(path)["x"].tolist()
        == values.transpose(2, 0, 1).tolist()
    )
    path.write_bytes(
        path.read_bytes().replace(b"[1, 2, 0]", b"[1, 1, 0]").replace(b"fuselet.crc32", b"another.crc32")
    )
    with pytest.raises(ValueError, match="has 3 axes, but the order"):
        fl.load(path)
