"""Trains Fuselet's default GAN and PyTorch's standard DCGAN for the same time, and measures both.

    python bench/training/gan_quality.py DATA [--minutes 10]

DATA has a training and a test split of labelled images of up to 32x32. Each model runs alone.
"""

import argparse
from pathlib import Path

import fuselet as fl

SAMPLES = 5000
MODELS = ("fuselet", "fuselet-conditional", "torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, default=10)
    length.add_argument(
        "--updates", type=int, help="in place of a time, which a busy machine would cut short"
    )
    parser.add_argument("--pictures", type=Path, help="a folder for each model's samples")
    args = parser.parse_args()
    length = {"updates": args.updates} if args.updates else {"seconds": 60 * args.minutes}

    train, test = (fl.data.load(args.data, split) for split in ("train", "test"))
    real = next(fl.data.Batches(test, SAMPLES, shuffle=True).epoch(0))[0]
    judge = trained_classifier(train)
    print(f"the classifier is right on {fl.Trainer(judge).evaluate(test)['accuracy']:.1%} of the test set")
    asked = fl.arange(SAMPLES) % len(train.classes)
    for name in args.models:
        fl.manual_seed(0)
        if name == "torch":
            updates, samples = torch_samples(train, length)
        else:
            updates, samples = fuselet_samples(train, length, asked if "conditional" in name else None)
        print(f"{name}: {updates} updates, {fl.gan.compare(real, samples)}")
        with fl.no_grad():
            seen = fl.cat([judge(batch).argmax(1) for batch in samples.split(250)])
        shares = seen.bincount() / SAMPLES
        print(f"  each class is {shares.min().item():.1%} to {shares.max().item():.1%} of the samples")
        if "conditional" in name:
            print(f"  {(seen == asked).float().mean().item():.1%} are of the class asked for")
        if args.pictures:
            fl.data.save_image(samples[:100], args.pictures / f"{name}.png", nrow=10)


def trained_classifier(train: fl.data.Dataset) -> fl.nn.Module:
    fl.manual_seed(0)
    shape = train.sample_shape
    net = fl.models.classifier(fl.models.default_pattern(shape), shape, len(train.classes))
    optimizer = fl.optim.AdamW(net.parameters(), 5e-3)
    fl.Trainer(net, optimizer, schedule="one_cycle").fit(train, epochs=1, drop_last=True, progress=False)
    return net.eval()


def fuselet_samples(
    train: fl.data.Dataset, length: dict[str, float], labels: fl.Tensor | None
) -> tuple[int, fl.Tensor]:
    gan = fl.gan.DCGAN(train.sample_shape, classes=None if labels is None else len(train.classes))
    trainer = fl.GANTrainer(gan)
    trainer.fit(train, **length)
    return trainer.updates, gan.sample(SAMPLES, labels)


def torch_samples(train: fl.data.Dataset, length: dict[str, float]) -> tuple[int, fl.Tensor]:
    from engines import keep_freed_memory
    from torch_dcgan import TorchDCGAN

    keep_freed_memory()
    gan = TorchDCGAN(next(fl.data.Batches(train, None).epoch(0))[0].numpy())
    gan.fit(**length)
    return gan.updates, fl.from_numpy(gan.sample(SAMPLES))


if __name__ == "__main__":
    main()
