"""Runs the code of the README and of docs/, each page by itself and from top to bottom.

docs/architecture.md lists the kinds of block. Shell commands other than `fuselet` install, build,
test or time the project, which is the job of other checks.
Blocks without a kind are output.

The working folder has a stand-in for all that would be downloaded, and long runs are cut short.
"""

import shlex
import shutil
import socket

import pytest

from fuselet import cli
from fuselet.boltzmann import partition
from fuselet.train.length import Length
from support import stand_ins
from support.mpi import launch
from support.pages import MANUAL, blocks, name_of

KINDS = {"python", "python gpu", "python mpi", "sh", "cpp", ""}
MOST_UPDATES = 4
MOST_TEMPERATURES = 10


def commands(block):
    """Each as a list of words, from `fuselet` or `mpiexec` on."""
    parts = [part for line in block.text.splitlines() for part in line.split(" && ")]
    found = [shlex.split(part, comments=True) for part in parts if "fuselet " in part]
    return [words for words in found if words[:1] == ["fuselet"] or words[:4:3] == ["mpiexec", "fuselet"]]


def cases():
    for page in MANUAL:
        kinds = {block.kind for block in blocks(page) if block.kind != "sh" or commands(block)}
        if kinds - {"python gpu", "cpp", ""}:
            yield pytest.param(page, False, id=name_of(page))
        if "python gpu" in kinds:
            yield pytest.param(
                page, True, id=f"{name_of(page)}-gpu", marks=[pytest.mark.cuda, pytest.mark.gpu]
            )


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    stand_ins.write_digits(root / "mnist", 100)
    stand_ins.write_digits(root / "data" / "MNIST" / "raw", 100)
    stand_ins.write_cifar(root / "data", 20)
    stand_ins.write_photos(root / "photos", 10)
    stand_ins.write_resnet18(root / "timm" / "resnet18.a1_in1k")
    shutil.copytree(root / "photos" / "cat", root / "new")
    shutil.copy(root / "new" / "0.jpg", root / "new.jpg")
    return root


@pytest.fixture
def sandbox(inputs, tmp_path, monkeypatch):
    for entry in inputs.iterdir():
        (tmp_path / entry.name).symlink_to(entry)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_: pytest.fail(f"{host} needs a stand-in"))

    most_updates, annealed = Length.most_updates, partition.annealed

    def annealed_briefly(model, x, betas, *others, **named):
        return annealed(model, x, betas[:: max(1, len(betas) // MOST_TEMPERATURES)], *others, **named)

    monkeypatch.setattr(Length, "most_updates", lambda *given: min(most_updates(*given), MOST_UPDATES))
    monkeypatch.setattr(partition, "annealed", annealed_briefly)


def on_two_ranks(*arguments):
    with launch(*arguments) as job:
        _, errors = job.communicate(timeout=120)
    assert job.returncode == 0, errors


def run_command(words):
    if words[0] == "mpiexec":
        on_two_ranks("-m", *words[3:], "--updates", str(MOST_UPDATES))
    else:
        cli.main([*words[1:], *["--epochs", "1"] * (words[1] == "demo")])


@pytest.mark.parametrize(("page", "has_gpu"), list(cases()))
def test_the_code_of_a_page_runs(page, has_gpu, sandbox):
    scope = {"__name__": "__main__"}
    for block in blocks(page):
        assert block.kind in KINDS, f"line {block.line} would not be run"
        if block.kind == "python" or (block.kind == "python gpu" and has_gpu):
            exec(compile("\n" * block.line + block.text, page, "exec"), scope)
        elif block.kind == "python mpi":
            on_two_ranks("-c", block.text)
        elif block.kind == "sh":
            for words in commands(block):
                run_command(words)
