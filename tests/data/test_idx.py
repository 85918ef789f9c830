import gzip
import struct
import tracemalloc

import numpy as np
import pytest

import fuselet as fl
from support.compare import assert_close
from support.idx import idx_bytes

IMAGES = np.arange(5 * 6 * 8, dtype=np.uint8).reshape(5, 6, 8)
LABELS = np.array([3, 1, 4, 1, 5], np.uint8)


def write_split(folder, images="train-images-idx3-ubyte", labels="train-labels-idx1-ubyte", count=5):
    for name, array in ((images, IMAGES), (labels, LABELS[:count])):
        content = idx_bytes(array)
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_every_type_and_shape_is_read(shape, dtype, pack, tmp_path):
    array = (np.arange(np.prod(shape, dtype=int)) * 7 - 50).astype(dtype).reshape(shape)
    (tmp_path / "array").write_bytes(pack(idx_bytes(array)))
    np.testing.assert_array_equal(fl.data.read_idx(tmp_path / "array"), array, strict=True)


@pytest.mark.parametrize(
    ("split", "images", "labels"),
    [
        ("train", "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte"),
        ("test", "t10k-images.idx3-ubyte", "T10K-LABELS.IDX1-UBYTE"),
        ("test", "emnist-digits-test-images-idx3-ubyte.gz", "emnist-digits-test-labels-idx1-ubyte.gz"),
    ],
)
def test_a_split_is_found_among_other_files(split, images, labels, tmp_path):
    write_split(tmp_path, images, labels)
    (tmp_path / f"._{images}").write_bytes(b"left by macOS")
    (tmp_path / f"unpacked-{images}").mkdir()
    dataset = fl.data.load(str(tmp_path), split=split)
    image, label = dataset[4]
    assert (len(dataset), dataset.tensors[0].dtype, image.dtype, label.dtype) == (
        5,
        fl.uint8,
        fl.float,
        fl.long,
    )
    assert_close(image, IMAGES[4:] / 255)
    assert label.item() == 5


def test_gzipped_copies_are_one_set_and_other_sets_are_ambiguous(tmp_path):
    write_split(tmp_path)
    write_split(tmp_path, "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz")
    assert len(fl.data.load(tmp_path)) == 5
    write_split(tmp_path, "letters-train-images-idx3-ubyte")
    with pytest.raises(ValueError, match=r"several.*letters"):
        fl.data.load(tmp_path)


def test_a_folder_that_does_not_fit_is_explained(tmp_path):
    write_split(tmp_path, count=4)
    with pytest.raises(ValueError, match=r"train-labels.*5 integers"):
        fl.data.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="no test split"):
        fl.data.load(tmp_path, split="test")
    with pytest.raises(ValueError, match="holdout"):
        fl.data.load(tmp_path, split="holdout")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        fl.data.load(tmp_path / "nowhere")


GOOD, ZIPPED = idx_bytes(IMAGES), gzip.compress(idx_bytes(IMAGES))
HUGE = struct.pack(">HBB3I", 0, 8, 3, 2**32 - 1, 2**32 - 1, 28) + bytes(100)
DAMAGED = {
    "empty": b"",
    "web page": b"<!DOCTYPE html>",
    "unknown type": b"\0\0\x07" + GOOD[3:],
    "short header": GOOD[:9],
    "short data": GOOD[:-1],
    "long data": GOOD + b"\0",
    "huge claim": HUGE,
    "huge gzipped claim": gzip.compress(HUGE),
    "plausible gzipped claim": gzip.compress(
        struct.pack(">HBBI", 0, 8, 1, 10**8) + np.random.default_rng(0).bytes(200_000)
    ),
    "short gzip": ZIPPED[:-12],
    "bad checksum": ZIPPED[:-8] + bytes(4) + ZIPPED[-4:],
    "bad stream": ZIPPED[:10] + b"\xff" * 50,
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_named_and_costs_no_memory(damage, tmp_path):
    (tmp_path / "broken").write_bytes(DAMAGED[damage])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="broken is not a valid IDX file"):
            fl.data.read_idx(tmp_path / "broken")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
