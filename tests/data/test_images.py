"""Folders of images, with the odd files that people really have."""

import io
import json
import struct
import threading
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

import fuselet as fl
from fuselet.data import DataLoader, load, transforms as T

# Four flat quadrants survive lossy formats, and show any turn or mirroring.
COLOUR = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]], np.uint8)
COLOUR = COLOUR.repeat(16, 0).repeat(32, 1)
GREY = COLOUR[..., 0] // 2 + COLOUR[..., 2] // 4


def write(path, image=COLOUR, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def encoded(format, image=COLOUR):
    Image.fromarray(image).save(content := io.BytesIO(), format)
    return content.getvalue()


def pixels(image):
    return np.rint(image.permute(1, 2, 0).numpy() * 255)


def assert_shows(image, expected):
    """Compares the middles of the quadrants."""
    assert pixels(image).shape == np.atleast_3d(expected).shape
    np.testing.assert_allclose(pixels(image)[8::16, 16::32], np.atleast_3d(expected)[8::16, 16::32], atol=4)


def half_clear(image):
    return np.dstack([image, np.tile(np.where(np.arange(64) < 32, 255, 0).astype("u1"), (32, 1))])


def whitened(image):
    return np.where(np.arange(64)[:, None] < 32, np.atleast_3d(image), 255)


PALETTE = Image.fromarray(COLOUR).quantize(4)
ODD = {
    "plain.jpg": (COLOUR, {}, COLOUR),
    "progressive.jpeg": (COLOUR, {"progressive": True}, COLOUR),
    "stored as rgb.jpg": (COLOUR, {"keep_rgb": True}, COLOUR),
    "grey.jpg": (GREY, {}, GREY),
    "cmyk.jpg": (Image.fromarray(COLOUR).convert("CMYK"), {}, COLOUR),
    "cmyk.tif": (Image.fromarray(COLOUR).convert("CMYK"), {}, COLOUR),
    "16 bits.png": (GREY.astype("u2") * 257, {}, GREY),
    "16 bits.pgm": (GREY.astype("u2") * 257, {}, GREY),
    "big-endian.tiff": (Image.frombytes("I;16B", (64, 32), (GREY.astype("u2") << 8).astype(">u2")), {}, GREY),
    "floats.tif": (GREY.astype("f4") / 255, {}, GREY),
    "1 bit.png": (GREY > 100, {}, (GREY > 100) * 255),
    "palette.png": (PALETTE, {}, COLOUR),
    "palette.gif": (PALETTE, {}, COLOUR),
    "clear palette entry.png": (
        PALETTE,
        {"transparency": PALETTE.getpixel((0, 0))},
        np.where((COLOUR[0, 0] == COLOUR).all(-1, keepdims=True), 255, COLOUR),
    ),
    "alpha.png": (half_clear(COLOUR), {}, whitened(COLOUR)),
    "grey alpha.png": (half_clear(GREY), {}, whitened(GREY)),
    "alpha.webp": (half_clear(COLOUR), {"lossless": True}, whitened(COLOUR)),
    "LOUD.JPG": (COLOUR, {}, COLOUR),
    "ñandú 猫.bmp": (COLOUR, {}, COLOUR),
    "really a png.jpg": (COLOUR, {"format": "PNG"}, COLOUR),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_files_load_right(name, tmp_path):
    image, options, expected = ODD[name]
    write(tmp_path / name, image, **options)
    assert_shows(load(tmp_path)[0][0], expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_turns_an_image_upright(suffix, tmp_path):
    turned = np.rot90(COLOUR)
    stored = [COLOUR, COLOUR[:, ::-1], COLOUR[::-1, ::-1], COLOUR[::-1]]
    stored += [turned[::-1], turned, turned[:, ::-1], turned[::-1, ::-1]]
    for orientation, image in enumerate(stored, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        write(tmp_path / f"{orientation}" / f"photo.{suffix}", image, exif=exif, quality=95)
        assert_shows(load(tmp_path / f"{orientation}")[0][0], COLOUR)


def test_the_short_way_through_a_small_jpeg_gives_pillows_pixels(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(19, 13, 3), dtype=np.uint8)
    files = [write(tmp_path / f"{s}.jpg", noise, subsampling=s, optimize=s == 1) for s in range(3)]
    for (image,), file in zip(load(tmp_path), files, strict=True):
        np.testing.assert_array_equal(pixels(image), Image.open(file))


def test_one_colour_image_makes_every_split_colour(tmp_path):
    for number in range(70):
        write(tmp_path / "train" / "a" / f"{number}.png", GREY)
    write(tmp_path / "train" / "a" / "1.png")
    write(tmp_path / "test" / "a" / "0.png", GREY)
    train, test = load(tmp_path), load(tmp_path, "test")
    assert_shows(train[1][0], COLOUR)
    assert_shows(test[0][0], np.dstack([GREY] * 3))
    assert load(tmp_path, "test", channels=1).sample_shape == (1, 32, 64)


def test_other_sizes_are_scaled_and_cut_to_the_usual_one(tmp_path):
    tall = np.pad(COLOUR, ((20, 20), (0, 0), (0, 0)))
    for number, image in enumerate([COLOUR, COLOUR, COLOUR, tall]):
        write(tmp_path / "train" / f"{number}.png", image)
    write(tmp_path / "train" / "large.jpg", COLOUR.repeat(12, 0).repeat(12, 1))
    write(tmp_path / "val" / "small.png", COLOUR[::2, ::2])
    for (image,) in [*load(tmp_path), *load(tmp_path, "validation")]:
        assert_shows(image, COLOUR)
    assert load(tmp_path, size=(8, 6)).sample_shape == (3, 8, 6)
    for number, shape in enumerate([(300, 400), (500, 260), (30, 40)]):
        write(tmp_path / "photos" / f"{number}.png", np.zeros(shape, np.uint8))
    assert load(tmp_path / "photos").sample_shape == (1, 224, 224)


def test_strays_are_left_out(tmp_path):
    write(tmp_path / "cat" / "indoors" / "0.png")
    write(tmp_path / "dog" / "0.png")
    for stray in (
        ".ipynb_checkpoints/0.png",
        "__MACOSX/cat/0.png",
        "cat/._0.png",
        "dog/Thumbs.db",
        "notes/a.txt",
    ):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("not an image")
    np.save(tmp_path / "mean.npy", np.ones(3))
    (tmp_path / "dog" / "again").symlink_to(tmp_path / "dog")
    (tmp_path / "dog" / "folder.png").mkdir()
    write(tmp_path / "preview.png")
    with pytest.warns(UserWarning, match="leaving out 1 outside"):
        dataset = load(tmp_path)
    assert (dataset.classes, dataset.tensors[1].tolist()) == (["cat", "dog"], [0, 1])
    assert dataset.files == [str(tmp_path / "cat/indoors/0.png"), str(tmp_path / "dog/0.png")]


def test_classes_have_one_number_everywhere(tmp_path):
    for name in (
        "Train/ant",
        "Train/bee",
        "Train/élan",
        unicodedata.normalize("NFD", "test/élan"),
        "test/bee",
    ):
        write(tmp_path / name / "0.png")
    assert fl.data.splits(tmp_path) == ["train", "test"]
    for dataset in (
        load(tmp_path, "test"),
        load(tmp_path / "test"),
        fl.data.datasets.ImageFolder(tmp_path / "test"),
    ):
        assert (dataset.classes, [int(label) for _, label in dataset]) == (["ant", "bee", "élan"], [1, 2])
    assert load(tmp_path, "test", classes=["élan", "bee"]).tensors[1].tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"\['ant'\] are not among"):
        load(tmp_path, classes=["élan", "bee"])
    with pytest.raises(FileNotFoundError, match="no val split"):
        load(tmp_path, "val")


def test_a_class_may_be_called_train(tmp_path):
    for name in ("bus", "train"):
        write(tmp_path / name / "0.png")
    assert load(tmp_path).classes == ["bus", "train"]


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + encoded("PNG")[24:29]
    return encoded("PNG")[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded("PNG")[33:]


BROKEN = {
    "empty": b"",
    "web page": b"<!DOCTYPE html>",
    "short jpeg": encoded("JPEG")[:-60],
    "jpeg header alone": encoded("JPEG")[:200],
    "short png": encoded("PNG")[:-40],
    "huge png": png_claiming(9000, 9000),
    "vast png": png_claiming(2**30, 2**30),
    "huge jpeg": encoded("JPEG").replace(b"\x08\x00\x20\x00\x40", b"\x08\xf0\x00\xf0\x00"),
    "floats without a scale": encoded("TIFF", GREY.astype("f4")),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("damage", BROKEN)
def test_a_broken_file_is_named(damage, stream, tmp_path):
    write(tmp_path / "fine.png")
    (tmp_path / "spoilt.jpg").write_bytes(BROKEN[damage])
    with pytest.raises(ValueError, match=r"spoilt\.jpg is not a valid image"):
        list(DataLoader(load(tmp_path, size=8, stream=stream)))


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for number in range(10):
        noise = random.integers(256, size=(12 + number, 20 - number, 3), dtype=np.uint8)
        write(tmp_path / "photos" / "ab"[number // 5] / f"{number}.png", noise)
    return tmp_path / "photos"


def test_a_set_larger_than_memory_streams_in_threads(photos, device, monkeypatch):
    held, readers, read = load(photos), set(), fl.data.images.read_picture
    monkeypatch.setattr(fl.data.loading, "_memory_bytes", lambda: 1000)
    streamed = load(photos)
    monkeypatch.setattr(
        fl.data.images, "read_picture", lambda *a: readers.add(threading.get_ident()) or read(*a)
    )
    epochs = [
        list(fl.data.Batches(fl.data.Subset(dataset, range(1, 9)), 4, shuffle=True, device=device))
        for dataset in (held, streamed)
    ]
    assert isinstance(streamed, fl.data.StreamedDataset)
    assert readers
    assert threading.get_ident() not in readers
    for (x, y), (streamed_x, streamed_y) in zip(*epochs, strict=True):
        assert x.equal(streamed_x)
        assert y.equal(streamed_y)


@pytest.mark.parametrize(
    "steps",
    [
        [T.Resize(10), T.CenterCrop(8), T.ToTensor()],
        [T.RandomHorizontalFlip(1), T.CenterCrop(9), T.Grayscale(), T.ToTensor(), T.Normalize(0.5, 2)],
        [T.ToTensor(), T.Resize((5, 6))],
        [T.CenterCrop(8), T.ToTensor(), T.Lambda(lambda image: image[0])],
    ],
)
def test_an_image_folders_batches_are_its_samples(steps, photos):
    dataset = fl.data.datasets.ImageFolder(photos, T.Compose(steps), target_transform=lambda label: label + 5)
    ((x, y),) = DataLoader(dataset, 10)
    assert y.tolist() == [5] * 5 + [6] * 5
    np.testing.assert_allclose(x, fl.stack([image for image, _ in dataset]), atol=3e-3)


def test_threads_do_not_change_the_random_crops(photos):
    dataset = fl.data.datasets.ImageFolder(photos, T.Compose([T.RandomResizedCrop(4), T.ToTensor()]))

    def epoch(seed, threads):
        fl.manual_seed(seed)
        return [x.tolist() for x, _ in DataLoader(dataset, 2, num_workers=threads)]

    assert epoch(1, 1) == epoch(1, 3) != epoch(2, 3)


def test_new_files_are_prepared_as_the_training_set_was(photos):
    normalize, crop = T.Normalize([0.1, 0.2, 0.3], 0.5), [T.Resize(10), T.CenterCrop(8), T.ToTensor()]
    augmented = T.Compose([T.RandomCrop(8, 2), T.RandomHorizontalFlip(), normalize, T.Cutout(2)])
    folder = fl.data.datasets.ImageFolder(photos, T.Compose([*crop, normalize]))
    raw = fl.data.as_dataset(load(photos).tensors[0])
    for trained, transform, expected in [
        (fl.data.Subset(load(photos, size=8), [0]), augmented, load(photos, size=8, transform=normalize)),
        (folder, None, folder),
        (raw, None, raw),
    ]:
        description = json.loads(json.dumps(fl.data.preprocessing(trained, transform)))
        new = fl.data.load_like([photos / "a", *sorted((photos / "b").iterdir())], description)
        assert new.files == load(photos).files
        np.testing.assert_allclose(*(next(iter(DataLoader(d, 10)))[0] for d in (new, expected)), atol=1e-6)
    assert fl.data.preprocessing(folder)["classes"] == ["a", "b"]
    assert fl.data.preprocessing(raw, lambda x: x) is None
    assert fl.data.preprocessing([(1, 2)]) is None
    with pytest.raises(ValueError, match="not images"):
        fl.data.load_like(photos, fl.data.preprocessing(fl.data.as_dataset(fl.randn(9, 3, 4, 4))))


def test_channel_statistics():
    images = np.random.default_rng(0).normal([1000, 0, 7], [1, 5, 0], (300, 2, 2, 3)).transpose(0, 3, 1, 2)
    mean, std = fl.data.channel_statistics(fl.data.as_dataset(images))
    np.testing.assert_allclose(mean, images.mean((0, 2, 3)), rtol=1e-5)
    np.testing.assert_allclose(std, [*images.std((0, 2, 3))[:2], 1], rtol=1e-4)


def test_a_grid_has_its_images_in_rows(device):
    images = fl.arange(5 * 2 * 3.0, device=device).view(5, 1, 2, 3)
    expected = np.full((3, 7, 13), -1.0)
    for number, image in enumerate(images.cpu().numpy()):
        top, left = 1 + number // 3 * 3, 1 + number % 3 * 4
        expected[:, top : top + 2, left : left + 3] = image
    assert fl.data.make_grid(images, 3, 1, pad_value=-1).tolist() == expected.tolist()


def test_a_grid_is_normalised_and_saved(tmp_path):
    images = fl.tensor([-1.0, 0, 1, 3]).view(2, 1, 1, 2)
    for options, row in [
        ({}, [0, 0, 255, 255]),
        ({"normalize": True}, [0, 64, 128, 255]),
        ({"normalize": True, "scale_each": True}, [0, 255, 0, 255]),
        ({"normalize": True, "value_range": (-1, 1)}, [0, 128, 255, 255]),
    ]:
        fl.data.save_image(list(images), tmp_path / "grid.png", padding=0, **options)
        assert np.asarray(Image.open(tmp_path / "grid.png")).tolist() == [[[value] * 3 for value in row]]
    fl.data.save_image(fl.from_numpy(GREY), tmp_path / "one.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "one.png"), np.dstack([GREY] * 3))


def exif(*entries):
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
def test_odd_metadata_does_not_cost_a_photo(name, tmp_path):
    on_its_side, resolution_as_text = (0x112, 3, 1, b"\6"), (0x11A, 2, 3, b"72")
    write(tmp_path / "odd" / name, np.rot90(COLOUR), exif=exif(on_its_side, resolution_as_text))
    write(tmp_path / "junk" / name, exif=b"Exif\0\0not a table")
    for image, _ in load(tmp_path):
        assert_shows(image, COLOUR)


def test_max_size_shrinks_large_images_only(tmp_path):
    write(tmp_path / "0.png")
    shapes = [load(tmp_path, **options).sample_shape for options in ({"max_size": 16}, {"max_size": 99})]
    assert shapes == [(3, 8, 16), (3, 32, 64)]
    assert load(tmp_path, size=20, max_size=16).sample_shape == (3, 20, 20)


def test_small_jpegs_among_other_files_keep_their_places_and_a_broken_one_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (5, 6, 8, 3), np.uint8)
    files = [tmp_path / name for name in ("0.jpg", "1.png", "2.JPG", "3.jpg", "4.jpg")]
    for file, pixels in zip(files, noise, strict=True):
        Image.fromarray(pixels).convert("L" if file.stem == "3" else "RGB").save(file)
    expected = np.stack([Image.open(file).convert("RGB") for file in files]).transpose(0, 3, 1, 2)
    assert np.array_equal(fl.data.load(tmp_path).tensors[0].numpy(), expected)
    files[4].write_bytes(files[4].read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"4\.jpg is not a valid image"):
        fl.data.load(tmp_path)
