"""A short round of each hunt. `tests/hunt.py` runs long ones."""

import os
import time

import pytest

import fuselet as fl
from stress import calls, files, shapes, soak, subjects
from stress.confinement import findings

FAMILIES = subjects.families()


def assert_none(found):
    if found := list(found):
        pytest.fail("\n".join(found), pytrace=False)


@pytest.mark.parametrize("family", FAMILIES)
def test_any_call_gives_a_right_result_or_a_clear_error(family):
    found = list(findings([calls.trial(subject, seed=0) for subject in FAMILIES[family]]))
    unreached = [line for line in found if line.startswith(calls.NEVER_WORKED)]
    assert_none(line for line in found if line not in unreached)
    # Odd arguments tell most beside valid ones. `arguments.EXAMPLES` can help a subject to some.
    assert len(unreached) <= 1 + len(FAMILIES[family]) // 25, unreached


@pytest.mark.parametrize("kind", files.KINDS)
def test_a_damaged_file_is_read_right_or_named(kind):
    assert_none(findings([files.trial(kind, range(30 if "checkpoint" in kind else 100))]))


@pytest.mark.parametrize("family", shapes.FAMILIES)
def test_large_operations_are_right_in_any_layout(family):
    assert_none(findings([shapes.trial(family, seed) for seed in range(3)], shapes.SPARE_BYTES))


@pytest.mark.parametrize("through", ["fit", "step"])
@pytest.mark.parametrize("trainer", soak.TRAINERS)
def test_memory_is_flat(trainer, through):
    grown = soak.growth(trainer, through, steps=1500)
    assert soak.is_flat(grown, 1500), grown


def test_a_leak_of_one_small_tensor_a_step_would_show(monkeypatch):
    kept, step = [], fl.Trainer.step
    monkeypatch.setattr(fl.Trainer, "step", lambda *given: kept.append(fl.ones(())) or step(*given))
    assert not soak.is_flat(soak.growth("Trainer", "step", steps=500), 500)


def test_a_crash_a_hang_and_an_unclear_error_would_show():
    def crash(announce):
        announce("first")
        yield os._exit(3)

    def hang(announce):
        announce("second", seconds=0.01)
        while time.process_time():
            yield from ()

    found = list(findings([crash, hang, lambda announce: calls.judged("new(2).size()[1]", announce)]))
    assert found[:2] == ["crash (exit code 3): first", "hang: second"]
    assert found[2].startswith("unclear IndexError")
