import numpy as np
import pytest
from PIL import Image

import fuselet as fl
from fuselet import nn
from fuselet.cli import main
from support.compare import assert_close


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for index in range(12):
        folder = tmp_path / "photos" / ("cat", "dog")[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(9, 14, 3), dtype=np.uint8)).save(folder / f"{index}.png")
    return tmp_path / "photos"


def train(data, out, *options):
    main(
        ["train", "gan", str(data), "--out", str(out), "--updates", "3", "--width", "4", "--quiet", *options]
    )


def sampled(run, file, *options):
    main(["sample", str(run), "--out", str(file), "--count", "5", *options])
    return np.load(file)


def test_a_folder_of_images_becomes_samples_and_pictures(photos, tmp_path):
    train(photos, tmp_path / "run", "--conditional")
    assert {"interpolation.png", "nearest.png"} <= {file.name for file in (tmp_path / "run").rglob("*.png")}
    dogs = sampled(tmp_path / "run", tmp_path / "dogs.npy", "--class", "dog")
    assert dogs.shape == (5, 3, 9, 14)
    gan = fl.train.load_run(tmp_path / "run").model()
    fl.manual_seed(0)
    assert_close(gan.sample(5, 1), dogs)
    with pytest.raises(SystemExit, match="'bird' is not one of the run's classes: cat, dog"):
        sampled(tmp_path / "run", tmp_path / "birds.npy", "--class", "bird")


def test_a_run_keeps_the_norm_that_a_penalty_chose(photos, tmp_path):
    train(photos, tmp_path / "run", "--objective", "wasserstein")
    judge, images = fl.train.load_run(tmp_path / "run").model().discriminator, fl.rand(3, 3, 9, 14)
    assert_close(judge(images)[:1], judge(images[:1]), 1e-4)


def test_large_photos_shrink_and_a_run_among_them_is_not_data(tmp_path):
    for shade in 0, 200:
        Image.new("L", (4000, 250), shade).save(tmp_path / f"{shade}.jpg")
    train(tmp_path, tmp_path / "run")
    assert fl.train.load_run(tmp_path / "run").model().sample_shape == (1, 16, 256)
    assert fl.data.load(tmp_path, size=4).files == [str(tmp_path / "0.jpg"), str(tmp_path / "200.jpg")]


@pytest.mark.parametrize("dtype", [np.float64, np.uint8])
def test_a_table_becomes_rows(dtype, tmp_path):
    np.save(tmp_path / "table.npy", np.random.default_rng(0).uniform(101, 200, (40, 3)).astype(dtype))
    train(tmp_path / "table.npy", tmp_path / "run", "--objective", "wasserstein")
    rows = sampled(tmp_path / "run", tmp_path / "rows.npy")
    assert rows.shape == (5, 3)
    assert 100 < rows.min() < rows.max() < 200
    with pytest.raises(SystemExit, match="--conditional needs classes"):
        train(tmp_path / "table.npy", tmp_path / "other", "--conditional")


def test_a_run_rebuilds_networks_made_of_fuselets_layers(tmp_path):
    generator = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    gan = fl.gan.GAN(generator, nn.Linear(2, 1), 3)
    fl.GANTrainer(gan).fit(fl.randn(100, 2), epochs=2, out=tmp_path, progress=False)
    noise = gan.noise(4)
    assert_close(fl.train.load_run(tmp_path).model()(noise), gan(noise))
