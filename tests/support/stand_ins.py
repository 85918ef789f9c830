"""Tiny stand-ins for the data that the manual and the examples name. A net learns each within seconds."""

import numpy as np
from PIL import Image

import fuselet as fl
from support.idx import idx_bytes


def write_digits(folder, count):
    """MNIST's files, where digit n is a bar in row 2n + 4."""
    labels = np.arange(count, dtype=np.uint8) % 10
    images = np.zeros((count, 28, 28), np.uint8)
    images[np.arange(count), 2 * labels + 4] = 255
    folder.mkdir(parents=True)
    for split in ("train", "t10k"):
        (folder / f"{split}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))


def write_photos(folder, count, size=(20, 16)):
    """`count` noisy pictures in each of two class folders. Cats are reddish, and dogs greenish."""
    random = np.random.default_rng(0)
    for channel, name in enumerate(("cat", "dog")):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(128, size=(*size[::-1], 3), dtype=np.uint8)
            pixels[..., channel] += 127
            Image.fromarray(pixels).save(folder / name / f"{number}.jpg")


def write_cifar(folder, count):
    """The binary version of CIFAR-10, with noise for pictures."""
    records = np.random.default_rng(0).integers(256, size=(count, 1 + 3 * 32 * 32), dtype=np.uint8)
    records[:, 0] = np.arange(count) % 10
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("data_batch_1.bin", "test_batch.bin"):
        (folder / name).write_bytes(records.tobytes())


def write_resnet18(folder):
    """An untrained net, as a repository of Hugging Face holds it."""
    folder.mkdir(parents=True)
    fl.manual_seed(0)
    fl.save(fl.models.resnet18().state_dict(), folder / "model.safetensors")
