"""Work that comes in a usual size and in ten times that. Time and memory must grow no faster than it does."""

import contextlib
import copy
import io
import pickle
import resource
import time
from pathlib import Path

import numpy as np
from PIL import Image

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn

WORK = {}


def usually(size):
    def register(work):
        WORK[work.__name__.replace("_", " ")] = work, size
        return work

    return register


def stack_of(layers):
    return nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(layers)))


def train(parameters, loss, clip=False):
    parameters = list(parameters)
    optimizer = fl.optim.Adam(parameters)
    for _ in range(2):
        optimizer.zero_grad()
        loss().backward()
        if clip:
            nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()


def sequence(times):
    return fl.randn(times, 8, 32).requires_grad_()


@usually(3000)
def a_chain_of_ops(length):
    x = y = fl.ones(4, requires_grad=True)
    for _ in range(length):
        y = y.sin() * x
    fl.autograd.grad(y.sum(), x)[0].tolist()


@usually(40_000)
def a_graph_that_is_dropped(length):
    y = fl.ones(4, requires_grad=True)
    for _ in range(length):
        y = y.tanh()


@usually(100)
def dense_layers(count):
    net = stack_of(count)
    train(net.parameters(), lambda: net(fl.ones(2, 4)).sum(), clip=True)
    fl.describe_last_plan()


@usually(30)
def residual_blocks(count):
    net = nn.Sequential(*(fl.models.BasicBlock(8, 8) for _ in range(count)))
    train(net.parameters(), lambda: net(fl.randn(4, 8, 8, 8)).sum())
    net.eval()(fl.randn(4, 8, 8, 8)).tolist()


@usually(100)
def parallel_heads(count):
    heads, x = nn.ModuleList(nn.Linear(4, 4) for _ in range(count)), fl.randn(2, 4).requires_grad_()
    train([x, *heads.parameters()], lambda: sum(heads[i](x).square().mean() for i in range(count)))


@usually(200)
def groups_of_parameters(count):
    parameters = [fl.ones(4, requires_grad=True) for _ in range(count)]
    optimizer = fl.optim.SGD([{"params": [parameter]} for parameter in parameters], momentum=0.9)
    fl.cat(parameters).sum().backward()
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())


@usually(500)
def a_list_of_layers(count):
    layers = nn.ModuleList(nn.ReLU() for _ in range(count))
    for _ in range(10):
        [layers[i] for i in range(count)]


@usually(100)
def a_cell_through_time(times):
    cell, x = nn.LSTMCell(32, 32), sequence(times)

    def loss():
        state, outputs = None, []
        for t in range(times):
            state = cell(x[t], state)
            outputs.append(state[0])
        return fl.stack(outputs).sum()

    train([x, *cell.parameters()], loss)


@usually(500)
def a_recurrent_layer(times):
    layer, x = nn.GRU(32, 32, 2, bidirectional=True), sequence(times)
    train(layer.parameters(), lambda: layer(x)[0].sum())


@usually(50)
def a_projected_lstm(times):
    layer, x = nn.LSTM(32, 32, proj_size=16), sequence(times)
    train(layer.parameters(), lambda: layer(x)[0].sum())


@usually(200)
def rows_taken_apart(count):
    x = sequence(count)
    train([x], lambda: fl.stack([row.tanh() for row in x.unbind()]).sum())


@usually(100)
def rows_filled_in(count):
    weight = fl.ones(32, requires_grad=True)

    def loss():
        table = fl.zeros(count, 128, 32)
        for t in range(1, count):
            table[t] = (table[t - 1] + weight).tanh()
        return table.sum()

    train([weight], loss)


@usually(300)
def rows_filled_in_without_gradients(count):
    table, row = fl.zeros(count, 64), fl.randn(64)
    for t in range(count):
        table[t] = row * t
    table.tolist()


@usually(100)
def reshapes_and_permutes_in_turn(count):
    x = fl.zeros(4, 6)
    for _ in range(count):
        x = x.view(4, 2, 3).permute(1, 0, 2).view(2, 4, 3, 1).permute(1, 0, 2, 3).view(4, 6)
        x.sum().item()


@usually(300)
def sequences_packed(count):
    packed = nn.utils.rnn.pack_sequence([fl.ones(1 + i % 20, 4) for i in range(count)], enforce_sorted=False)
    fl.cat(nn.utils.rnn.unpack_sequence(packed)).tolist()


@usually(1000)
def results_kept_and_read_later(count):
    x = fl.randn(64)
    [y.item() for y in [(x * i).sum() for i in range(count)]]


@usually(100_000)
def sorting_and_counting(size):
    x = fl.randint(size, (size,))
    [
        y.sum().item()
        for y in (x.unique(), x.bincount(), x.cumsum(0), x.median(), x.topk(size // 9)[0], x.mode()[0])
    ]
    repr(x)


@usually(1000)
def classes(count):
    logits, labels = fl.randn(256, count).requires_grad_(), fl.randint(count, (256,))
    train([logits], lambda: F.cross_entropy(logits, labels, fl.ones(count), label_smoothing=0.1))
    for metric in (fl.metrics.F1(), fl.metrics.Accuracy(5)):
        metric.update(logits, labels)
        metric.compute()


@usually(100)
def a_model_shown_and_copied(layers):
    net = stack_of(layers)
    with contextlib.redirect_stdout(io.StringIO()):
        print(net)
        fl.summary(net, (4,))
    pickle.loads(pickle.dumps(copy.deepcopy(net)))


@usually(300)
def a_model_saved_and_loaded(layers):
    net = stack_of(layers)
    fl.save(net.state_dict(), file := io.BytesIO())
    net.load_state_dict(fl.load(io.BytesIO(file.getvalue())))
    fl.synchronize()


@usually(50)
def a_model_exported(layers):
    fl.export_onnx(stack_of(layers), fl.ones(2, 4), "net.onnx")


@usually(20_000)
def samples(count):
    data = fl.data.as_dataset((np.zeros((count, 4), np.float32), np.arange(count) % 3))
    training, validation = fl.data.random_split(data, [0.9, 0.1])
    trainer = fl.Trainer(nn.Linear(4, 3), metrics="accuracy")
    trainer.fit(training, 1, validation=validation, progress=False)
    trainer.predict(data).tolist()


@usually(50)
def data_sets_added_up(count):
    parts = [fl.data.TensorDataset(fl.zeros(20, 2)) for _ in range(count)]
    list(fl.data.DataLoader(sum(parts[1:], parts[0]), 100))


@usually(300)
def image_files(count):
    root = Path(f"images{count}")
    for number in range(count):
        (folder := root / f"class{number // 5}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(folder / f"{number}.png")
    fl.data.load(root)


@usually(300)
def epochs(count):
    data = np.zeros((4, 4), np.float32), np.arange(4) % 3
    trainer = fl.Trainer(nn.Linear(4, 3))
    trainer.fit(data, count, validation=data, out=f"run{count}", progress=False)["val_loss"]


def cost(work, size):
    """CPU seconds, and the megabytes by which the process's peak rose."""
    start, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    work(size)
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024


def trial(name):
    """Reports a line of the table. A small run comes first, for the imports."""
    work, size = WORK[name]

    def run(announce):
        announce(name, seconds=30)
        work(size // 10 + 9)
        (seconds, megabytes), (more_seconds, more_megabytes) = cost(work, size), cost(work, 10 * size)
        ratio, more_megabytes = more_seconds / seconds, megabytes + more_megabytes
        too_steep = (ratio > 25 and more_seconds > 0.1) or more_megabytes > 25 * (megabytes + 5)
        yield (
            f"{'STEEP' if too_steep else '':5} {name:32} {size:7} {seconds:7.3f} s {more_seconds:7.3f} s"
            f" {ratio:5.1f}x {megabytes:5.0f} MB {more_megabytes:5.0f} MB"
        )

    return run
