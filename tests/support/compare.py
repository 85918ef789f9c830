"""Moves tensors between PyTorch and Fuselet, and compares them."""

import numpy as np
import torch

import fuselet as fl

# References are small, and PyTorch's spinning threads would slow ours.
torch.set_num_threads(1)


def dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def to_fuselet(tensor, device):
    tensor = tensor.detach()
    if tensor.dtype == torch.bfloat16:
        return fl.from_numpy(tensor.float().numpy()).bfloat16().to(device)
    return fl.from_numpy(tensor.numpy()).to(device)


def to_numpy(tensor):
    """From either library. Floating values come as float64. Our own arrays must never change."""
    tensor = tensor.detach().cpu()
    array = (tensor.float() if dtype_name(tensor) == "bfloat16" else tensor).numpy()
    return array.astype(np.float64 if array.dtype.kind == "f" else array.dtype, copy=torch.is_tensor(tensor))


def assert_within(actual, expected, allowed, label="result", alternative=None):
    """Infinities and NaN must match. An element may also equal that of `alternative` exactly."""
    assert actual.shape == expected.shape, f"{label}: shape {actual.shape}, not {expected.shape}"
    with np.errstate(invalid="ignore", over="ignore"):
        right = same(actual, expected)
        if expected.dtype.kind == "f":
            right |= np.isfinite(expected) & (np.abs(actual - expected) <= allowed)
    if alternative is not None:
        right |= same(actual, alternative)
    if not right.all():
        wrong = [tuple(index.tolist()) for index in np.argwhere(~right)]
        samples = [f"{actual[index]} at {index}, not {expected[index]}" for index in wrong[:4]]
        raise AssertionError(f"{label}: {len(wrong)} of {right.size} wrong: {'; '.join(samples)}")


def same(a, b):
    return (a == b) | ((a != a) & (b != b))


def typical_size(array):
    finite = np.abs(array[np.isfinite(array)])
    return float(np.median(finite)) if finite.size else 0.0


def assert_close(actual, expected, tolerance=1e-5, label="result"):
    """The error of each element is measured against its own size plus the tensor's typical one."""
    actual = to_numpy(actual)
    expected = to_numpy(expected) if hasattr(expected, "detach") else np.asarray(expected)
    expected = expected.astype(actual.dtype if actual.dtype.kind == "f" else expected.dtype)
    size = np.abs(expected.astype(np.float64))
    assert_within(actual, expected, tolerance * (size + typical_size(size)), label)
