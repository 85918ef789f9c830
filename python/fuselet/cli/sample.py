"""`fuselet sample`: draws samples from a trained run, as a picture or as an array."""

from __future__ import annotations

import argparse
import io

import fuselet as fl
from fuselet.cli import output
from fuselet.cli.arguments import Subparsers, add_device, positive, positive_number
from fuselet.data.images import is_image_shape
from fuselet.serialization import atomic


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "sample",
        help="draw samples from a trained RBM or GAN",
        description="Writes a grid of samples to a PNG file, or the samples themselves to an NPY file.",
    )
    parser.add_argument("run", metavar="DIR", help="the folder of a run, or one of its safetensors files")
    parser.add_argument("--count", type=positive, default=64, metavar="N", help="(default: %(default)s)")
    output.add_options(parser, "(default: samples.png for images, or else samples.npy)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of all randomness (default: 0)")
    add_device(parser)
    add = parser.add_argument_group("conditional GANs").add_argument
    add("--class", dest="class_name", metavar="NAME", help="(default: all, as frequent as in the data)")
    add = parser.add_argument_group("Boltzmann machines").add_argument
    add("--steps", type=positive, metavar="N", help="Gibbs sweeps (default: 1000)")
    add("--temperature", type=positive_number, metavar="T", help="(default: 1)")
    add("--means", action="store_true", help="give the last sweep's means, which are smoother than its draws")
    parser.set_defaults(command=sample)


def sample(args: argparse.Namespace) -> None:
    from fuselet.boltzmann.pictures import draw_samples

    run = fl.train.load_run(args.run)
    model = run.model(args.device)
    if not hasattr(model, "sample"):
        raise ValueError(f"{run.path} holds a {run.kind}, which draws no samples")
    options = {name: vars(args)[name] for name in ("steps", "temperature", "means") if vars(args)[name]}
    if options and run.kind != "boltzmann":
        raise ValueError(
            f"--{next(iter(options))} is for Boltzmann machines, but {run.path} holds a {run.kind}"
        )
    if args.class_name is not None:
        options["labels"] = _label(run, args.class_name)
    fl.manual_seed(args.seed)
    samples = model.sample(args.count, **options).cpu()
    if (shape := run.description.get("sample_shape")) and fl.Size(shape).numel() == samples[0].numel():
        samples = samples.reshape(args.count, *shape)

    are_images = is_image_shape(samples.shape[1:])
    out = output.claim(args.out or ("samples.png" if are_images else "samples.npy"), args.overwrite)
    content = io.BytesIO()
    if out.suffix.lower() == ".npy":
        import numpy as np

        np.save(content, samples.numpy())
    elif out.suffix.lower() == ".png" and are_images:
        fl.data.save_image(draw_samples(samples), content, format="png")
    else:
        suffixes = ".png or .npy" if are_images else ".npy"
        raise ValueError(
            f"samples of shape {samples.shape[1:]} need a file that ends in {suffixes}, not {out}"
        )
    atomic.write(out, content.getvalue())
    print(f"wrote {args.count} samples to {out}")


def _label(run: fl.train.Run, name: str) -> int:
    names: list[str] | None = run.description.get("class_names")
    if not names:
        raise ValueError(f"--class is for a conditional GAN, and {run.path} holds none")
    if name not in names:
        raise ValueError(f"'{name}' is not one of the run's classes: {', '.join(names)}")
    return names.index(name)
