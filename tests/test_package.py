"""The package as a whole: its stubs, its import, and its examples."""

import copy
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuselet as fl
from support.stand_ins import write_digits

ROOT = Path(__file__).parent.parent


def test_a_training_step_imports_nothing_heavy():
    script = """if True:
        import sys, fuselet as fl
        net = fl.nn.Linear(2, 1)
        net(fl.ones(2)).backward()
        fl.optim.Adam(net.parameters()).step()
        print(*sys.modules)"""
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"numpy", "safetensors", "tqdm", "sklearn", "torch", "inspect"} & set(modules.split())


@pytest.fixture
def bars(tmp_path, monkeypatch):
    write_digits(tmp_path / "mnist", 256)
    monkeypatch.chdir(tmp_path)


def test_the_mnist_example_trains_and_saves(bars, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mnist.py", "mnist", "--save", "weights"])
    example = runpy.run_path(ROOT / "examples" / "mnist.py", run_name="__main__")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", capsys.readouterr().out)]
    assert len(losses) == 3
    assert losses[-1] < losses[0] / 2
    example["ConvNet"]().load_state_dict(fl.load("weights"))


def test_the_optimizers_example_finds_scikit_learns_optimum():
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    pixels, labels = load_digits(return_X_y=True)
    x, y = pixels[:200] / 16, labels[:200]
    train = runpy.run_path(ROOT / "examples" / "optimizers.py")["train"]
    net, _, _ = train("Newton, CG", fl.tensor(x), fl.tensor(y), 800)
    reference = LogisticRegression(C=1 / (1e-3 * len(x)), solver="newton-cg", tol=1e-10).fit(x, y)
    assert np.allclose(net.weight.detach().numpy(), reference.coef_, atol=1e-4)


def test_numpy_spellings_and_attributes_work_as_in_pytorch():
    x = fl.ones(2, 3, dtype=float)
    x.label = "ones"
    assert (x.dtype, x.to(int).dtype, x.to(bool).dtype, x.label) == (fl.float64, fl.int64, fl.bool, "ones")
    assert x.sum(axis=1, keepdims=True).tolist() == [[3.0], [3.0]]
    assert fl.cat([x, x], axis=1).shape == (2, 6)


def test_the_old_constructor_tells_sizes_from_data():
    like = fl.ones(2, 3, 4)
    assert fl.Tensor(like.size()).shape == (2, 3, 4)
    assert fl.Tensor((2, 3, 4)).tolist() == [2.0, 3.0, 4.0]
    assert like.shape.numel() == 24
    with pytest.raises(TypeError):
        like.mean(1, 2)


def test_a_shallow_copy_shares_its_elements():
    weight = fl.nn.Parameter(fl.zeros(2))
    twin = copy.copy(weight)
    twin.data += 1
    assert (type(twin), twin.requires_grad, weight.tolist()) == (fl.nn.Parameter, True, [1.0, 1.0])


def test_the_engines_plumbing_is_not_exported():
    assert not {"update_each", "run_backward", "cuda_stream"} & set(vars(fl))
