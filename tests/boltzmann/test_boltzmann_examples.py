"""The reproduction scripts run, on a few images of bars."""

import math
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from support.idx import idx_bytes

ROOT = Path(__file__).parents[2]
SCRIPTS = {
    "rbm_small": "--epochs 2",
    "rbm_thresholded": "--epochs 2 --ais-steps 5",
    "rbm_sampled": "--rbm-epochs 2 --ais-steps 5",
    "dbm": "--rbm-epochs 1 --top-epochs 1 --epochs 2 --ais-steps 5",
    "dbn": "--pretraining-epochs 1 --epochs 1",
    "autoencoder": "--pretraining-epochs 1 --epochs 1",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(name, tmp_path, monkeypatch, capsys):
    labels = np.arange(40, dtype="uint8") % 10
    images = (255 * np.eye(28, dtype="uint8"))[labels, :, None].repeat(28, 2)
    for split in "train", "t10k":
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    monkeypatch.syspath_prepend(ROOT / "examples" / "boltzmann")
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path), *SCRIPTS[name].split()])
    runpy.run_path(ROOT / "examples" / "boltzmann" / f"{name}.py")
    figures = re.findall(r"test\D*?(-?\d+\.\d+|nan|inf)", capsys.readouterr().out)
    assert figures
    assert all(math.isfinite(float(figure)) for figure in figures)
