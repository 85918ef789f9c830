"""Times ONNX Runtime, on one thread, on our export of each net and on PyTorch's."""

import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import fuselet as fl
from report import cpu_name, print_table
from workloads import WORKLOADS

BATCH, ROUNDS = 8, 11


def race(name: str, folder: Path) -> list[str]:
    build, shape = WORKLOADS[name].nets[-1], WORKLOADS[name].sample_shape
    ours, theirs = build(fl.nn), build(torch.nn).eval()
    ours.load_state_dict({key: fl.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    paths = folder / "fuselet.onnx", folder / "torch.onnx"
    fl.export_onnx(ours, fl.zeros(1, *shape), paths[0])
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["input"], "dynamic_axes": {"input": {0: "batch"}}}
        torch.onnx.export(theirs, (torch.zeros(1, *shape),), paths[1], dynamo=False, **names)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(path, options) for path in paths]
    feed = {"input": np.random.default_rng(0).standard_normal((BATCH, *shape), np.float32)}
    np.testing.assert_allclose(*(session.run(None, feed)[0] for session in sessions), atol=1e-4)
    turns: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for session, times in zip(sessions, turns, strict=True):
            start = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - start)
    first, second = map(statistics.median, turns)
    return [name, f"{1e3 * first:.2f}", f"{1e3 * second:.2f}", f"{second / first:.2f}x"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [race(name, Path(scratch)) for name in WORKLOADS if name != "lstm"]
    print(f"Milliseconds for {BATCH} examples, with {cpu_name(1)}")
    print_table(["net", "our export", "PyTorch's", "ratio"], rows)
