"""`fuselet train rbm`, `fuselet sample` and the pictures."""

import numpy as np
import pytest
from PIL import Image

import fuselet as fl
from fuselet.boltzmann import DBN, RBM, draw_filters, draw_samples, plot_likelihood
from fuselet.cli import main

BARS = np.eye(4, dtype="float32")[np.arange(400) % 4, :, None].repeat(6, 2)  # (400, 4, 6)


def run(*arguments):
    main([str(argument) for argument in arguments])


def test_from_a_file_to_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("bars.npz", x_train=0.1 + 0.8 * BARS, x_test=BARS[:8])
    options = "--hidden", 8, "--lr", 0.5, "-k", 5, "--binarize", "threshold", "--batch-size", 20, "--quiet"
    run("train", "rbm", "bars.npz", "--out", "run", "--epochs", 10, *options)
    run("train", "rbm", "bars.npz", "--out", "run", "--epochs", 15, "--resume", "--quiet")
    assert fl.train.load_run("run").model().log_likelihood(BARS).value > -4  # Independent pixels score -13.5.
    assert list(tmp_path.glob("run/**/*filters*.png"))

    run("sample", "run", "--count", 50, "--out", "drawn.npy", "--steps", 100)
    drawn = np.load("drawn.npy").reshape(50, 1, 4, 6)
    assert np.abs(drawn - BARS[:4]).sum((2, 3)).min(1).mean() < 1
    run("sample", "run", "--count", 9, "--means", "--temperature", 2)
    assert Image.open("samples.png").size == (22, 16)
    for arguments, message in ([], "exists: give --overwrite"), (["--out", "a.txt"], "ends in .png or .npy"):
        with pytest.raises(SystemExit, match=message):
            run("sample", "run", *arguments)


def test_a_table_needs_the_right_units_and_gives_an_array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("table.npy", np.random.default_rng(0).normal([500, -3], [20, 0.1], (300, 2)))
    with pytest.raises(SystemExit, match="bernoulli units need data from 0 to 1"):
        run("train", "rbm", "table.npy", "--out", "run")
    run(
        "train",
        "rbm",
        "table.npy",
        "--out",
        "run",
        "--visible-units",
        "gaussian",
        "--hidden",
        3,
        "--epochs",
        2,
    )
    run("sample", "run", "--steps", 5)
    np.testing.assert_allclose(np.load("samples.npy").mean(0), [500, -3], rtol=0.03)


def test_binarized_spins_are_minus_one_and_one(tmp_path):
    np.save(tmp_path / "bars.npy", BARS)
    options = "--visible-units", "spin", "--binarize", "threshold", "--hidden", 2, "--epochs", 1, "--quiet"
    run("train", "rbm", tmp_path / "bars.npy", "--out", tmp_path / "run", *options)
    assert fl.train.load_run(tmp_path / "run").model().sample(500, 5).mean().item() == pytest.approx(
        -0.5, abs=0.05
    )


def test_filters_are_drawn_strongest_first_about_mid_grey(tmp_path):
    dbn = DBN([4, 2, 1])
    with fl.no_grad():
        dbn.rbms[0].weight.copy_(fl.tensor([[1.0, 0], [0, -4], [0, 2], [0, 0]]))
        dbn.rbms[1].weight.copy_(fl.tensor([[-1.0], [0]]))
    grid = draw_filters(dbn, path=tmp_path / "filters.png")
    assert grid[0, 1:3, 1:3].tolist() == [[0.5, 0], [0.75, 0.5]]
    assert grid[0, 1:3, 4:6].tolist() == [[1, 0.5], [0.5, 0.5]]
    assert Image.open(tmp_path / "filters.png").size == (7, 4)
    assert draw_filters(dbn, layer=2)[0].min().item() == 0


def test_samples_are_stretched_only_if_they_must_be():
    assert draw_samples([[0.5, 0.25]], (1, 2))[0].tolist() == [[0.5, 0.25]]
    assert draw_samples([[-1, 1]], (1, 2))[0].tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="give shape="):
        draw_samples(fl.ones(2, 5))


def test_the_likelihood_curve(tmp_path):
    history = fl.RBMTrainer(RBM(24, 4)).fit(BARS, 4, validation=BARS, validate_every=2, progress=False)
    (line,) = plot_likelihood(history, tmp_path / "curve.png").axes[0].lines
    assert line.get_xdata().tolist() == [2, 4]
    assert line.get_ydata().tolist() == pytest.approx(history["val_log_likelihood"][1::2])
    assert Image.open(tmp_path / "curve.png").format == "PNG"
