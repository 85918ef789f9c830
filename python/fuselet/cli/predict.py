"""`fuselet predict`: applies a trained run to files, and writes a table."""

from __future__ import annotations

import argparse
import csv
import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import fuselet as fl
from fuselet.cli import output
from fuselet.cli.arguments import Subparsers, add_device, positive
from fuselet.serialization import atomic

_FORMULA_STARTS = ("=", "+", "-", "@")


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "predict",
        help="classify files with a trained run",
        description="Writes a CSV table with a row for each input: its file, its class and the probability.",
    )
    parser.add_argument("run", metavar="DIR", help="the folder of a run, or one of its safetensors files")
    parser.add_argument("files", metavar="FILES", nargs="+", help="images, folders of images, or an NPY file")
    parser.add_argument("--top", type=positive, default=1, metavar="K", help="give the K likeliest classes")
    output.add_options(parser, "where to write the table (default: standard output)")
    parser.add_argument("--batch-size", type=positive, default=64, metavar="N", help="(default: %(default)s)")
    add_device(parser)
    parser.set_defaults(command=predict)


def predict(args: argparse.Namespace) -> None:
    out = output.claim(args.out, args.overwrite) if args.out else None
    run = fl.train.load_run(args.run)
    if run.kind not in ("classifier", "regressor", "custom"):
        raise ValueError(f"{args.run} holds a model of kind '{run.kind}', which is for `fuselet sample`")
    if args.top > 1 and run.kind == "regressor":
        raise ValueError(f"--top is for classifiers, and {args.run} holds a regressor")
    inputs = run.inputs(args.files)
    outputs = run.predict(inputs, args.batch_size, args.device).cpu().float()
    if run.kind == "classifier":
        header, rows = _likeliest(outputs, run.description["classes"], args.top)
    else:
        rows = outputs.reshape(len(outputs), -1).tolist()
        header = [f"output_{i}" for i in range(len(rows[0]))]
    names = inputs.files or range(len(inputs))
    content = _table(
        ["file" if inputs.files else "row", *header],
        ([name, *row] for name, row in zip(names, rows, strict=True)),
    )
    if out:
        atomic.write(out, content)
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)


def _likeliest(logits: fl.Tensor, classes: list[str] | None, top: int) -> tuple[list[str], list[list[Any]]]:
    logits = logits.reshape(len(logits), -1)
    if logits.shape[1] == 1:  # One logit, which speaks for class 1.
        logits = fl.cat([fl.zeros_like(logits), logits], 1)
    names = dict(enumerate(classes or ()))
    labels = fl.from_numpy((-logits).numpy().argsort(stable=True)[:, :top])
    probabilities = logits.softmax(1).gather(1, labels)
    suffixes = ["", *(f"_{place}" for place in range(2, labels.shape[1] + 1))]
    rows = [
        [cell for label, chance in zip(*row, strict=True) for cell in (names.get(label, label), chance)]
        for row in zip(labels.tolist(), probabilities.tolist(), strict=True)
    ]
    return [name + suffix for suffix in suffixes for name in ("class", "probability")], rows


def _table(header: list[str], rows: Iterable[list[Any]]) -> bytes:
    text = io.StringIO()
    for row in (header, *rows):
        # The writer quotes only the line breaks that its own line ending has.
        csv.writer(text, lineterminator="\r\n").writerow(_cells(row))
        text.seek(text.tell() - 2)
        text.write("\n")
    text.truncate()
    return text.getvalue().encode(errors="surrogateescape")  # A name that is not UTF-8 keeps its bytes.


def _cells(row: list[Any]) -> Iterator[Any]:
    for cell in row:
        if isinstance(cell, float):
            yield f"{cell:.6g}"
        elif isinstance(cell, str) and (
            cell.lstrip().startswith(_FORMULA_STARTS) or cell[:1] in ("\t", "\r", "\n")
        ):
            yield f"'{cell}"  # A spreadsheet would run it as a formula.
        else:
            yield cell
