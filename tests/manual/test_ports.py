"""The scripts in examples/ports run under both libraries with only their imports changed, and agree."""

import re
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fuselet as fl
from support import stand_ins
from support.pages import ROOT
from support.vision import torchvision

TEXT = "the quick brown fox jumps over the lazy dog. "
ARGUMENTS = {
    "mnist_classifier": "--epochs 2 --batch-size 20",
    "dcgan": "photos/train --epochs 2 --batch-size 8 --width 4 --nz 6 --workers 0",
    "vae": "--epochs 2 --batch-size 20",
    "char_lstm": "text --epochs 3 --batch-size 4 --length 16 --width 32 --write 30",
    "fine_tune": "photos --epochs 2 --frozen-epochs 1 --batch-size 8 --size 32 --lr 1e-5",
}
PICTURES = {"dcgan": "dcgan/samples.png", "vae": "vae.png"}
NUMBER = r"\d+\.\d+"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("ports")
    stand_ins.write_digits(root / "data" / "MNIST" / "raw", 60)
    for split in ("train", "val"):
        stand_ins.write_photos(root / "photos" / split, 8, size=(44, 36))
    (root / "text").write_text(TEXT * 12)
    stand_ins.write_resnet18(repository := root / "timm" / "resnet18.tv_in1k")
    weights = {key: torch.tensor(x.numpy()) for key, x in fl.load(repository / "model.safetensors").items()}
    (cache := root / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(weights, cache / "resnet18-f37072fd.pth")
    return root


@pytest.fixture
def run(inputs, monkeypatch, capsys):
    """Runs a script under a library, and gives what it prints."""
    monkeypatch.chdir(inputs)
    monkeypatch.setenv("TORCH_HOME", str(inputs))

    def run(library, name, device, more=""):
        path = ROOT / "examples" / "ports" / f"{name}.py"
        source = re.sub(r"^(from|import) fuselet", rf"\1 {library.__name__}", path.read_text(), flags=re.M)
        source = re.sub(r"^from torch\.vision", "from torchvision", source, flags=re.M)
        monkeypatch.setattr(sys, "argv", f"{name} {ARGUMENTS[name]} --device {device} {more}".split())
        exec(compile(source, path, "exec"), {"__name__": "__main__"})
        return capsys.readouterr().out

    return run


def remove_chance(library, monkeypatch):
    """Draws depend on their shape alone, and whatever shuffles, drops, samples or augments stops doing so."""

    def draws(kind, shape, **options):
        random = np.random.default_rng(zlib.crc32(repr(tuple(shape)).encode()))
        return library.tensor(getattr(random, kind)(tuple(shape), np.float32), **options)

    def uniform_(x, low=0, high=1, generator=None):
        return x.copy_(draws("random", x.shape) * (high - low) + low)

    def normal_(x, mean=0, std=1, generator=None):
        return x.copy_(draws("standard_normal", x.shape) * std + mean)

    loader = library.utils.data.DataLoader
    transforms = (fl.vision if library is fl else torchvision).transforms
    for owner, name, replacement in [
        (library.Tensor, "uniform_", uniform_),
        (library.Tensor, "normal_", normal_),
        (library, "randn", lambda *shape, **options: draws("standard_normal", shape, **options)),
        (library, "randn_like", lambda x: draws("standard_normal", x.shape, device=x.device)),
        (library, "multinomial", lambda weights, num_samples: weights.argmax(-1, True)),
        (library.nn.Dropout, "forward", lambda _, x: x),
        (library.utils.data, "DataLoader", lambda *given, shuffle=False, **named: loader(*given, **named)),
        (transforms, "RandomResizedCrop", lambda size, scale: transforms.CenterCrop(size)),
        (transforms, "RandomHorizontalFlip", lambda flip=transforms.RandomHorizontalFlip: flip(1)),
    ]:
        monkeypatch.setattr(owner, name, replacement)


@pytest.mark.large
@pytest.mark.parametrize("name", ARGUMENTS)
def test_without_chance_both_libraries_give_the_same(name, run, device, monkeypatch):
    results = []
    for library in (fl, torch):
        remove_chance(library, monkeypatch)
        printed = run(library, name, device if library is fl else "cpu")
        picture = np.asarray(Image.open(PICTURES[name]), int) if name in PICTURES else np.zeros(1)
        results.append((re.sub(NUMBER, "", printed), list(map(float, re.findall(NUMBER, printed))), picture))
    (our_words, our_numbers, our_picture), (words, numbers, picture) = results
    assert our_words == words
    assert our_numbers == pytest.approx(numbers, rel=1e-3, abs=2e-4)
    assert np.abs(our_picture - picture).max() <= 1


def test_every_script_is_tried():
    assert {path.stem for path in ROOT.glob("examples/ports/*.py")} == set(ARGUMENTS)


@pytest.mark.large
def test_the_classifier_learns_and_resumes(run, device):
    run(fl, "mnist_classifier", device, "--batch-size 5")
    printed = run(fl, "mnist_classifier", device, "--resume --epochs 3")
    assert re.fullmatch(r"epoch 3: lr 0.0050, loss 0.\d+, test accuracy 100.00%", printed.splitlines()[1])


@pytest.mark.large
def test_the_lstm_learns_to_write_its_text(run, device):
    printed = run(fl, "char_lstm", device, "--epochs 30 --lr 0.01 --temperature 0.2")
    assert printed.splitlines()[-1] == TEXT[:38]


@pytest.mark.large
def test_fine_tuning_leaves_the_frozen_layers_alone(run, device):
    run(fl, "fine_tune", device, "--frozen-epochs 0 --epochs 1 --lr 0.01")
    before, after = fl.load(Path("timm/resnet18.tv_in1k/model.safetensors")), fl.load("fine_tuned.pth")
    changed = {key for key, value in after["state_dict"].items() if not fl.equal(value, before[key])}
    assert {key.partition(".")[0] for key in changed} == {"layer4", "fc"}
    assert not any("running" in key for key in changed)
