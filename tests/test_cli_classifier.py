"""`fuselet train classifier` and `fuselet predict`."""

import csv
import io
import os
import re
import shutil
import signal

import numpy as np
import pytest
from PIL import Image

import fuselet as fl
from fuselet.cli import main
from fuselet.train import recipe
from support.mpi import launch
from support.training import blobs

COLOURS = {"blå": (0, 0, 200), "=red": (200, 0, 0)}
SHORT = ["--updates", "24", "--batch-size", "8"]


def run(*arguments):
    main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, noise = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for split, count in ("train", 12), ("test", 2):
        for name, colour in COLOURS.items():
            (folder / split / name).mkdir(parents=True)
            for i in range(count):
                pixels = (noise.integers(0, 50, (12, 10, 3)) + colour).astype(np.uint8)
                Image.fromarray(pixels).save(folder / split / name / f"{i}.png")
    return folder


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run("train", "classifier", photos, "--out", folder, *SHORT)
    return folder


def table(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.large
def test_from_a_folder_to_predictions(photos, device, tmp_path, capsys):
    run("train", "classifier", photos, "--out", tmp_path / "run", "--device", device, *SHORT)
    assert "test accuracy: 100.00% on 4 samples" in capsys.readouterr().out
    assert not (tmp_path / "run" / "best.safetensors").exists()  # The test split chooses nothing.

    Image.new("RGBA", (300, 200), (220, 30, 20, 255)).save(tmp_path / "large.PNG")
    run(
        "predict",
        tmp_path / "run",
        tmp_path / "large.PNG",
        photos / "test" / "blå",
        "--top",
        5,
        "--device",
        device,
    )
    header, *rows = table(capsys.readouterr().out)
    assert header == ["file", "class", "probability", "class_2", "probability_2"]
    named = [(row[0].rpartition("/")[2], row[1]) for row in rows]
    assert named == [("large.PNG", "'=red"), ("0.png", "blå"), ("1.png", "blå")]
    assert all(float(row[2]) + float(row[4]) == pytest.approx(1, abs=1e-5) for row in rows)


def test_a_run_of_three_updates_does_not_end_on_stale_statistics(photos, tmp_path, capsys):
    run("train", "classifier", photos, "--out", tmp_path, "--epochs", 3)
    assert "test accuracy: 100.00%" in capsys.readouterr().out


def test_pretrained_weights_get_a_new_head(photos, tmp_path):
    source = fl.models.resnet20(num_classes=7)
    fl.save(source.state_dict(), tmp_path / "weights.safetensors")
    options = ["--model", "resnet20", "--pretrained", tmp_path / "weights.safetensors", "--updates", 1]
    run("train", "classifier", photos, "--out", tmp_path / "run", *options)
    net = fl.train.load_run(tmp_path / "run").model()
    assert net.fc.out_features == 2
    assert 0 < (net.conv1.weight - source.conv1.weight).abs().max().item() < 1e-3


def test_odd_names_stay_text_in_one_cell(trained, photos, tmp_path, monkeypatch):
    names = [
        "=1+1.png",
        "@a.png",
        "+a.png",
        "-a.png",
        " =a.png",
        "\ta.png",
        'a,"b.png',
        "a\r=b.png",
        "a\nb.png",
    ]
    names.append(os.fsdecode(b"caf\xe9.png"))
    monkeypatch.chdir(tmp_path)
    for name in names:
        shutil.copy(photos / "test" / "blå" / "0.png", name)
    run("predict", "--out", "table.csv", trained, "--", *names)
    written = table(os.fsdecode((tmp_path / "table.csv").read_bytes()))
    assert [row[0] for row in written[1:]] == [f"'{name}" for name in names[:6]] + names[6:]
    with pytest.raises(SystemExit, match=r"table\.csv exists"):
        run("predict", trained, names[0], "--out", "table.csv")


def test_resuming_recalls_the_options_and_the_length(photos, tmp_path, monkeypatch):
    command = ["train", "classifier", photos, "--quiet", "--out"]
    options = [
        *SHORT,
        "--model",
        "CONV(4) -> BN -> RELU -> FC",
        "--size",
        "16x20",
        "--seed",
        3,
        "--holdout",
        0.2,
    ]
    run(*command, tmp_path / "whole", *options)

    def step(trainer, batch, step=fl.Trainer.step):
        if trainer.updates == 7:
            os.kill(os.getpid(), signal.SIGINT)
        return step(trainer, batch)

    monkeypatch.setattr(fl.Trainer, "step", step)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(SystemExit, match="130"):
        run(*command, tmp_path / "broken", *options)
    signal.signal(signal.SIGINT, before)
    run(*command, tmp_path / "broken", "--resume")
    whole, broken = (fl.train.load_run(tmp_path / name).weights for name in ("whole", "broken"))
    assert all(fl.equal(whole[name], broken[name]) for name in whole)


def test_vectors_train_on_two_ranks_with_a_tenth_held_out(tmp_path, capsys):
    x, y = blobs(200)
    np.savez(tmp_path / "table.npz", x=1000 * x, y=y)
    np.save(tmp_path / "new.npy", 4000 * np.eye(4)[:3])
    arguments = ["train", "classifier", tmp_path / "table.npz", "--out", tmp_path / "run", "--distributed"]
    with launch("-m", "fuselet", *arguments, "--epochs", "6", "--batch-size", "8") as process:
        output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    (accuracy,) = re.findall(r"validation accuracy: ([\d.]+)% on 20 samples", output)
    assert float(accuracy) >= 90
    run("predict", tmp_path / "run", tmp_path / "new.npy")
    assert [row[1] for row in table(capsys.readouterr().out)] == ["class", "0", "1", "2"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train classifier {tmp}/none --out {tmp}/run", "does not exist"),
        ("train classifier {photos}/test/blå --out {tmp}/run", "two classes or more"),
        ("train classifier {photos} --out {trained}", "holds an earlier run"),
        (
            "train classifier {photos} --out {trained} --resume --batch-size 4",
            "batch size 8, and this run has 4",
        ),
        ("train classifier {photos} --out {tmp}/broken.png", "is a file"),
        ("train classifier {photos} --out {tmp}/run --model resnet19", "unknown architecture"),
        ("train classifier {photos} --out {tmp}/run --model CONV->RELO->FC", "did you mean RELU"),
        ("train classifier {photos} --out {tmp}/run --pretrained weights", "needs the --model"),
        ("train classifier {photos} --out {tmp}/run --patience 2", "needs validation data"),
        ("train classifier {photos} --out {tmp}/run --lr 1e30 --quiet", "last good checkpoint"),
        ("train classifier {photos} --out {tmp}/run --device abacus", "abacus"),
        ("train classifier {photos} --out {tmp}/run --minutes nan", "expected a positive number"),
        ("train classifier {photos}", "--out"),
        ("train classifier {photos} --out {photos}/.", "another folder than DATA"),
        ("train classifier {photos} --out {tmp}/run --flip --no-augment", "--flip is for images"),
        ("predict {tmp} {photos}", "not the folder of a run"),
        ("predict {trained} {tmp}/broken.png", "broken.png"),
        ("predict {trained} {tmp}/none.png", "none.png does not exist"),
    ],
)
def test_an_error_is_one_line(command, message, photos, trained, tmp_path, capsys):
    (tmp_path / "broken.png").write_bytes(b"\x89PNG")
    with pytest.raises(SystemExit) as ending:
        run(*(word.format(tmp=tmp_path, photos=photos, trained=trained) for word in command.split()))
    (line,) = (capsys.readouterr().err if ending.value.code == 2 else ending.value.code).splitlines()
    assert message in line


def test_mirroring_is_for_classes_without_a_side():
    labels = fl.arange(200) % 2
    images = fl.rand(200, 3, 8, 8) + labels[:, None, None, None] * fl.arange(8)[:, None]  # Brighter below.
    assert recipe.survives_mirroring(fl.data.TensorDataset(images, labels), 2)
    assert not recipe.survives_mirroring(fl.data.TensorDataset(images.mT, labels), 2)


def test_held_out_samples_have_no_say_in_the_scale(tmp_path):
    images = np.random.default_rng(0).normal(size=(20, 1, 4, 4))
    np.savez(tmp_path / "data.npz", x=images, y=np.arange(20) % 2)
    run("train", "classifier", tmp_path / "data.npz", "--out", tmp_path, "--updates", 1, "--holdout", 0.5)
    fl.manual_seed(0)
    kept = fl.data.random_split(images, [10, 10])[0].indices
    (normalize,) = fl.train.load_run(tmp_path).description["preprocessing"]["transforms"]
    assert normalize["mean"] == pytest.approx([images[kept].mean()], abs=1e-6)


def test_a_holdout_beside_a_val_split_is_refused(tmp_path):
    x, y = blobs(9)
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_val=x, y_val=y)
    with pytest.raises(SystemExit, match="without a val split"):
        run("train", "classifier", tmp_path / "data.npz", "--out", tmp_path, "--holdout", 0.2)
