"""NumPy's and CIFAR's files, torchvision's classes, and downloads from a server of our own."""

import functools
import gzip
import hashlib
import http.server
import io
import tarfile
import threading
import tracemalloc
import zipfile

import numpy as np
import pytest

import fuselet as fl
from fuselet.data import DataLoader, datasets, downloads, load, transforms as T
from support.idx import idx_bytes

IMAGES = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
LABELS = np.array([3, 1, 4, 1, 5, 9], np.uint8)
NAMES = [f"kind_{9 - number}" for number in range(10)]


def everything(dataset):
    (batch,) = DataLoader(dataset, len(dataset))
    return [field.numpy() for field in batch]


def assert_holds(dataset, images, labels=None):
    x, *y = everything(dataset)
    np.testing.assert_allclose(x, images.astype("f4"), rtol=1e-6, strict=True)
    assert [field.tolist() for field in y] == ([] if labels is None else [list(labels)])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (IMAGES, IMAGES / 255),
        (IMAGES.transpose(0, 2, 3, 1), IMAGES / 255),
        (np.asfortranarray(IMAGES[:, 0]), IMAGES[:, :1] / 255),
        (IMAGES[:, 0] % 2, IMAGES[:, :1] % 2),
        (IMAGES[:, 0, 0] > 99, IMAGES[:, 0, 0] > 99),
        (IMAGES[:, 0].astype(">f8"), IMAGES[:, :1]),
        (IMAGES[:, 0, :5].astype("f2"), IMAGES[:, 0, :5]),
        (IMAGES[:, 0, 0].astype("i2"), IMAGES[:, 0, 0]),
    ],
    ids=["planes", "channels last", "grey", "binary", "bool", "big-endian", "sequences", "integers"],
)
def test_one_array(stored, expected, stream, tmp_path):
    np.save(tmp_path / "test.npy", stored)
    dataset = load(tmp_path / "test.npy", stream=stream)
    assert_holds(dataset, expected)
    assert_holds(fl.data.load_like(tmp_path / "test.npy", fl.data.preprocessing(dataset)), expected)


@pytest.mark.parametrize("pattern", [("x_{}", "y_{}"), ("{}_images", "{}-labels")])
@pytest.mark.parametrize("archive", [np.savez, np.savez_compressed, None])
def test_names_tell_roles_and_splits(pattern, archive, tmp_path):
    arrays = {"mean": np.zeros(3)}
    for split, rows in (("train", slice(4)), ("test", slice(4, 6))):
        arrays |= {pattern[0].format(split): IMAGES[rows], pattern[1].format(split): LABELS[rows, None]}
    if archive:
        archive(tmp_path / "set.npz", **arrays)
    else:
        for name, array in arrays.items():
            np.save(tmp_path / name, array)
    assert fl.data.splits(tmp_path) == ["train", "test"]
    assert_holds(load(tmp_path, "test"), IMAGES[4:] / 255, [5, 9])
    assert load(tmp_path).classes == list("0123456789")
    assert load(tmp_path, size=8, channels=1).sample_shape == (1, 8, 8)


def test_labels_of_every_kind(tmp_path):
    for train, test, classes, expected in [
        (["b", "a"], ["b"], ["a", "b"], [1]),
        ([1, -1], [1], ["-1", "1"], [1]),
        ([2, 10**12], [10**12], ["2", str(10**12)], [1]),
        ([0.5, 1], [2.5], None, [2.5]),
    ]:
        np.savez(tmp_path / "train.npz", IMAGES[:2], train)
        np.savez(tmp_path / "test.npz", IMAGES[:1], test)
        assert_holds(dataset := load(tmp_path, "test"), IMAGES[:1] / 255, expected)
        assert dataset.classes == classes
    np.savez(tmp_path / "named.npz", x=IMAGES, y=LABELS, class_names=NAMES)
    assert_holds(dataset := load(tmp_path / "named.npz"), IMAGES / 255, LABELS)
    assert dataset.classes == NAMES


def npy_bytes(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


DAMAGED = {
    "empty": b"",
    "short": npy_bytes(IMAGES)[:-1],
    "huge claim": npy_bytes(IMAGES).replace(b"(6, 3, 32, 32), }     ", b"(600000, 3, 32, 32), }"),
    "negative claim": npy_bytes(IMAGES).replace(b"(6, 3, 32, 32), } ", b"(-6, 3, 32, 32), }"),
    "open bracket": npy_bytes(IMAGES).replace(b"32), }", b"32 ,  "),
    "pickle": npy_bytes(np.array([Trap()])),
}


@pytest.mark.parametrize("suffix", ["npy", "npz"])
@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_array_is_named_and_costs_no_memory(damage, suffix, tmp_path):
    (tmp_path / "broken.npy").write_bytes(DAMAGED[damage])
    with zipfile.ZipFile(tmp_path / "broken.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", DAMAGED[damage])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"broken\.{suffix} is not a valid NumPy file"):
            load(tmp_path / f"broken.{suffix}")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"first": IMAGES, "second": LABELS}, r"\['first', 'second'\]"),
        ({"x": IMAGES, "images": IMAGES}, "several"),
        ({"x": IMAGES, "y": LABELS[1:]}, r"labels \(5,\)"),
        ({"x": np.array(NAMES)}, "numbers"),
        ({"x": IMAGES, "y": LABELS, "classes": NAMES[:5]}, "names 5 classes"),
    ],
)
def test_arrays_that_do_not_fit_are_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "set.npz")


RECORDS = np.column_stack([LABELS, IMAGES.reshape(6, -1)])
CIFAR = {
    "data_batch_2.bin": RECORDS[3:].tobytes(),
    "data_batch_1.bin": RECORDS[:3].tobytes(),
    "test_batch.bin": RECORDS[:2].tobytes(),
    "batches.meta.txt": "\n".join([*NAMES, "", ""]).encode(),
}


def unpack(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def packed(files):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            (member := tarfile.TarInfo(f"cifar-10-batches-bin/{name}")).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def test_cifar_is_read_unpacked_or_not(tmp_path):
    unpack(CIFAR, tmp_path / "unpacked" / "cifar-10-batches-bin")
    unpack({"cifar-10-binary.tar.gz": packed(CIFAR)}, tmp_path / "packed")
    windows = {"batches.meta.txt": "\r\n".join(NAMES).encode("utf-8-sig")}
    unpack(CIFAR | windows, tmp_path / "edited")
    for path in ("unpacked", "packed", "packed/cifar-10-binary.tar.gz", "edited"):
        assert_holds(load(tmp_path / path), IMAGES / 255, LABELS)
        assert (len(test := load(tmp_path / path, "test")), test.classes) == (2, NAMES)
    unpack({"train.bin": np.column_stack([LABELS, LABELS + 90, RECORDS[:, 1:]]).tobytes()}, tmp_path / "100")
    assert_holds(load(tmp_path / "100"), IMAGES / 255, LABELS + 90)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (CIFAR | {"data_batch_2.bin": RECORDS.tobytes()[:-1]}, "data_batch_2.bin has 18437 bytes"),
        (CIFAR | {"data_batch_2.bin": b"\x0a" * 3073}, "data_batch_2.bin has the label 10"),
        (CIFAR | {"batches.meta.txt": b"cat\ndog"}, "batches.meta.txt must list 10"),
        ({"cifar-10-binary.tar.gz": packed(CIFAR)[:-5000]}, "tar.gz is not a valid archive"),
        ({"cifar-10-binary.tar.gz": packed({"data_batch_1": b"\x80\x02"})}, "pickles"),
        ({"notes.txt": b""}, "holds no IDX"),
    ],
)
def test_a_damaged_cifar_file_is_named(files, message, tmp_path):
    unpack(files, tmp_path)
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


DIGITS = {
    f"{split}-{kind}-ubyte.gz": gzip.compress(idx_bytes(array))
    for split in ("train", "t10k")
    for kind, array in (("images-idx3", IMAGES[:, 0]), ("labels-idx1", LABELS))
}


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Points every name at a local server, whose first two mirrors are no good. Lists what it was asked."""
    asked, files = [], DIGITS | {"cifar-10-binary.tar.gz": packed(CIFAR)}
    unpack(files, tmp_path / "site" / "good")
    unpack(dict.fromkeys(files, b"<html>Moved</html>"), tmp_path / "site" / "wrong")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, code):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        for name, remote in downloads.CATALOGUE.items():
            sums = {
                file: hashlib.sha256(files[file]).hexdigest() for file in next(iter(remote.mirrors.values()))
            }
            mirrors = {
                f"http://127.0.0.1:{server.server_port}/{at}/": sums for at in ("gone", "wrong", "good")
            }
            monkeypatch.setitem(downloads.CATALOGUE, name, remote._replace(mirrors=mirrors))
        monkeypatch.setenv("FUSELET_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield asked
        server.shutdown()


def test_a_name_is_downloaded_once_from_the_first_good_mirror(requests, tmp_path):
    assert_holds(dataset := load("Fashion_MNIST", "test"), IMAGES[:, :1] / 255, LABELS)
    assert (dataset.classes[9], len(requests)) == ("Ankle boot", 12)
    load("fashion-mnist")
    assert len(requests) == 12
    (tmp_path / "cache" / "fashion-mnist" / "t10k-labels-idx1-ubyte.gz").write_bytes(b"spoilt")
    assert_holds(load("fashion-mnist", "test"), IMAGES[:, :1] / 255, LABELS)
    assert len(requests) == 15
    assert load("cifar10").classes == NAMES


def test_a_failed_download_names_the_mirrors_and_leaves_nothing(requests, tmp_path):
    (tmp_path / "site" / "good" / "cifar-10-binary.tar.gz").unlink()
    with pytest.raises(ConnectionError, match=r"gone.*HTTPError.*wrong.*wrong checksum"):
        load("cifar10")
    assert not any((tmp_path / "cache" / "cifar10").iterdir())


def test_a_folder_comes_before_a_name(requests, tmp_path):
    unpack(DIGITS, tmp_path / "mnist")
    unpack(DIGITS, tmp_path / "MNIST" / "raw")
    assert len(load("mnist")) == len(datasets.MNIST(tmp_path, download=True)) == 6
    with pytest.raises(FileNotFoundError, match="download=True"):
        datasets.FashionMNIST(tmp_path)
    assert not requests


@pytest.mark.parametrize(("kind", "channels"), [("MNIST", 1), ("FashionMNIST", 1), ("CIFAR10", 3)])
def test_torchvisions_sets_make_whole_batches_inside_the_step(kind, channels, requests, tmp_path):
    transform = T.Compose([T.CenterCrop(30), T.RandomHorizontalFlip(1), T.ToTensor(), T.Normalize(-1, 2)])
    dataset = getattr(datasets, kind)(tmp_path / "root", download=True)
    picture, label = dataset[2]
    assert (picture.size, picture.mode, type(label), label) == (
        (32, 32),
        {1: "L", 3: "RGB"}[channels],
        int,
        4,
    )
    with pytest.raises(TypeError, match="ToTensor"):
        everything(dataset)
    expected = (IMAGES[:, :channels, 1:31, 30:0:-1] / 255 + 1) / 2
    dataset.transform, plans = transform, fl.statistics()["plans_run"]
    next(iter(DataLoader(dataset, 6)))
    assert fl.statistics()["plans_run"] == plans
    assert_holds(dataset, expected, LABELS)
    np.save(tmp_path / "new.npy", dataset.data)
    assert_holds(fl.data.load_like("new.npy", fl.data.preprocessing(dataset)), expected[..., ::-1])
    dataset.data, dataset.targets = dataset.data[3:], dataset.targets[3:]
    dataset.transform = T.Compose([transform, lambda image: image[0]])
    assert_holds(dataset, expected[3:, 0], LABELS[3:])
