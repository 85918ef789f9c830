"""Writes small files of each kind that Fuselet reads, damages one at a time, and reads it.

The reader must raise a clear error that says where it was reading, or go on without a fault. Where the format
has a checksum, going on is right only with the very data that was written.
"""

import gzip
import io
import random
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import fuselet as fl
from stress import damage
from stress.confinement import is_clear, unclear
from support.idx import idx_bytes
from support.training import conv_net, stripes

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4, 4), np.uint8)
LABELS = np.arange(6, dtype=np.uint8) % 3
PATTERNS = [
    "INPUT -> [[CONV(4, 3) -> BN -> RELU]*2 -> POOL?]*2 -> FC(8) -> DROPOUT(0.5) -> FC",
    "conv3-4 -> LRN -> MAXPOOL(kernel=2, stride=1) -> CONV(width=3, padding=0) -> GAP",
]


class Format(NamedTuple):
    write: Callable
    read: Callable
    damages: dict  # For each pattern of file names.
    has_checksum: bool = False


def write_idx(folder, pack=bytes, suffix=""):
    for split in ("train", "t10k"):
        (folder / f"{split}-images-idx3-ubyte{suffix}").write_bytes(pack(idx_bytes(PIXELS)))
        (folder / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx_bytes(LABELS)))


def write_gzipped_idx(folder):
    write_idx(folder, lambda content: gzip.compress(content, mtime=0), ".gz")


def write_npy(folder):
    np.save(folder / "x.npy", PIXELS.astype(np.float32))
    np.save(folder / "y.npy", LABELS)


def write_npz(save):
    """Its inputs are larger than what `zipfile` reads ahead."""
    inputs = np.tile(PIXELS, (1, 8, 8))
    return lambda folder: save(folder / "set.npz", x=inputs, y=LABELS, classes=np.array(["a", "b", "c"]))


def cifar_files():
    records = np.random.default_rng(0).integers(0, 10, (4, 3073), np.uint8)
    names = "\n".join(f"class{label}" for label in range(10)).encode()
    batches = {f"data_batch_{n}.bin": part.tobytes() for n, part in enumerate(np.split(records, 2), 1)}
    return batches | {"batches.meta.txt": names}


def write_cifar(folder):
    for name, content in cifar_files().items():
        (folder / name).write_bytes(content)


def write_cifar_archive(folder):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in cifar_files().items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    (folder / "cifar-10-binary.tar.gz").write_bytes(gzip.compress(packed.getvalue(), mtime=0))


def write_images(folder):
    for pixels, name in zip(
        PIXELS, ["a/0.png", "a/1.jpg", "a/2.bmp", "b/3.tif", "b/4.webp", "b/5.gif"], strict=True
    ):
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / name)


def read_data(folder):
    dataset = fl.data.load(folder)
    batch = next(iter(fl.data.DataLoader(dataset, 64)), [])
    return [dataset.classes, *(part.tolist() for part in batch)]


def write_tensors(folder):
    filters = fl.ones(2, 3, 4).permute(1, 2, 0).clone()
    state = {"weight": filters, "rest": [fl.arange(3), (fl.ones(2).bfloat16(), LABELS), {1: None, "a": 2.5}]}
    fl.save(state, folder / "state.safetensors")


def read_tensors(folder):
    return repr(fl.load(folder / "state.safetensors"))


def fit(trainer, data, **options):
    trainer.fit(data, batch_size=4, progress=False, **options)


def classifier():
    net = conv_net()
    optimizer = fl.optim.Adam(net.parameters())
    return fl.Trainer(net, optimizer, metrics="accuracy", schedule=fl.optim.lr_scheduler.StepLR(optimizer, 2))


def train_classifier(folder, **options):
    data = stripes(8).with_transform(fl.data.transforms.Normalize([0.5], [0.2]))
    fit(classifier(), data, validation=data, patience=5, out=folder, **{"updates": 3} | options)


def train_gan(folder, **options):
    trainer = fl.GANTrainer(fl.gan.MLPGAN((1, 8, 8), latent_size=2, hidden=(4,)))
    fit(trainer, stripes(8), out=folder, **{"updates": 3} | options)


def train_rbm(folder, **options):
    trainer = fl.RBMTrainer(fl.boltzmann.RBM(16, 3), method="pcd")
    fit(trainer, PIXELS.reshape(6, 16) > 127, out=folder, **{"updates": 3} | options)


def runs(name, train, use):
    saved = [damage.of_bytes, damage.of_saved_entry]
    described = {"run.json": [damage.of_bytes, *[damage.of_json] * 4], "model.safetensors": saved}
    resumed = {"last.safetensors": [damage.of_bytes, damage.of_saved_entry]}
    return {
        f"{name}'s run": Format(train, lambda folder: use(fl.train.load_run(folder)).tolist(), described),
        f"{name}'s checkpoint": Format(train, lambda folder: train(folder, updates=6, resume=True), resumed),
    }


ANY_BYTES = {"*": [damage.of_bytes]}
FORMATS = {
    "IDX": Format(write_idx, read_data, ANY_BYTES),
    "gzipped IDX": Format(write_gzipped_idx, read_data, ANY_BYTES, has_checksum=True),
    "IDX gzipped later": Format(write_gzipped_idx, read_data, {"*": [damage.before_gzip]}),
    "NPY": Format(write_npy, read_data, ANY_BYTES),
    "NPZ": Format(write_npz(np.savez), read_data, ANY_BYTES, has_checksum=True),
    "compressed NPZ": Format(write_npz(np.savez_compressed), read_data, ANY_BYTES, has_checksum=True),
    "CIFAR": Format(write_cifar, read_data, ANY_BYTES),
    "CIFAR's archive": Format(write_cifar_archive, read_data, ANY_BYTES, has_checksum=True),
    "CIFAR gzipped later": Format(write_cifar_archive, read_data, {"*": [damage.before_gzip]}),
    "images": Format(write_images, read_data, {"*/*": [damage.of_bytes]}),
    "safetensors": Format(write_tensors, read_tensors, ANY_BYTES, has_checksum=True),
    "safetensors rewritten": Format(write_tensors, read_tensors, {"*": [damage.of_safetensors_header]}),
    **runs("a classifier", train_classifier, lambda run: run.predict(np.zeros((2, 1, 8, 8), np.uint8))),
    **runs("a GAN", train_gan, lambda run: run.model().sample(2)),
    **runs("an RBM", train_rbm, lambda run: run.model().gibbs(fl.zeros(2, 16), steps=1)),
}
KINDS = [*FORMATS, "pattern"]


def trial(name, seeds):
    if name == "pattern":
        return pattern_trial(seeds)
    write, read, damages, has_checksum = FORMATS[name]

    def run(announce):
        whole, copy = Path(f"whole {name} {seeds}"), Path("damaged-copy")
        whole.mkdir()
        fl.manual_seed(0)
        write(whole)
        expected = read(whole) if has_checksum else None
        for seed in seeds:
            chance = random.Random(f"{name} {seed}")
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(whole, copy)
            pattern = chance.choice(list(damages))
            file = chance.choice(sorted(copy.glob(pattern)))
            file.write_bytes(chance.choice(damages[pattern])(chance, file.read_bytes()))
            announce(case := f"{name}, seed {seed}, {file.name}")
            try:
                if read(copy) != expected and has_checksum:
                    yield f"wrong data: {case}"
            except Exception as error:
                if not (is_clear(error) and (copy.name in str(error) or isinstance(error, MemoryError))):
                    yield f"{unclear(error)}: {case}"

    return run


def pattern_trial(seeds):
    def run(announce):
        for seed in seeds:
            chance = random.Random(seed)
            pattern = damage.of_pattern(chance, chance.choice(PATTERNS))
            announce(case := f"from_pattern({pattern!r:.300})")
            try:
                net = fl.models.from_pattern(pattern, (1, 8, 8), 3)
                if (shape := net(fl.zeros(2, 1, 8, 8)).shape) != (2, 3):
                    yield f"wrong shape {shape}: {case}"
            except (fl.models.PatternError, MemoryError) as error:
                str(error)
            except Exception as error:
                yield f"{unclear(error)}: {case}"

    return run
