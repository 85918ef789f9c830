"""Each example runs from start to finish, on tiny stand-ins for its data."""

import re
import runpy
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fuselet as fl
from support.stand_ins import write_digits, write_resnet18

EXAMPLES = Path(__file__).parents[2] / "examples"
ACCURACY = r"test accuracy ([\d.]+)%"

# The command, the figure that it prints, and that figure's range.
RUNS = [
    ("perceptron.py bars", ACCURACY, 100, 100),
    ("mnist_mlp.py bars --epochs 10", r"test error ([\d.]+)%", 0, 10),
    ("fashion_mnist.py bars --epochs 40 --holdout 80", ACCURACY, 50, 100),
    ("classic_nets.py bars lenet5 --epochs 20", ACCURACY, 90, 100),
    ("lstm_rows.py bars --epochs 40", r"(?s).*" + ACCURACY, 90, 100),
    ("autoencoders.py bars --epochs 6", r"dense: mean squared error ([\d.]+)", 0, 0.03),
    ("segnet.py bars --scenes 160", r"pixel accuracy ([\d.]+)%", 90, 100),
    ("voices.py tones --epochs 30", ACCURACY, 90, 100),
    ("transfer_learning.py bars --pretrained weights --size 32", ACCURACY, 50, 100),
    ("style_transfer.py a.png b.png --pretrained weights --size 48 --steps 5", r"in (\d+) evaluations", 5, 7),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Digits are bars, and voices are tones."""
    root = tmp_path_factory.mktemp("examples")
    write_digits(root / "bars", 100)
    for number in range(10):
        (voice := root / "tones" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        with wave.open(str(voice / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes((9000 * np.sin(np.arange(5000) * (0.1 + number % 2))).astype("<i2").tobytes())
    Image.radial_gradient("L").save(root / "a.png")
    Image.effect_mandelbrot((60, 40), (-2, -1, 1, 1), 20).save(root / "b.png")
    write_resnet18(root / "weights")
    return root


@pytest.mark.large
@pytest.mark.parametrize(
    ("command", "figure", "least", "most"), RUNS, ids=[run[0].split()[0] for run in RUNS]
)
def test_an_example(command, figure, least, most, folder, device, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", [*command.split(), "--device", device])
    example = runpy.run_path(EXAMPLES / sys.argv[0], run_name="__main__")
    values = [float(value) for value in re.findall(figure, capsys.readouterr().out)]
    assert least <= min(values) <= max(values) <= most
    if "out" in example.get("args", ()):
        assert np.ptp(Image.open(example["args"].out)) > 100


def test_the_manual_shows_a_true_summary_and_valid_patterns(capsys):
    page = (EXAMPLES.parent / "docs" / "models.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out.splitlines()[-1] in page
    for pattern in re.findall(r"^INPUT.*", page, re.MULTILINE):
        fl.models.from_pattern(pattern, (1, 32, 32), 10)
