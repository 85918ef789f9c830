"""The CPU back end's environment variables."""

import os
import re
import subprocess
import sys

import pytest

SCRIPT = "import fuselet as fl; print(fl.get_num_threads(), (fl.ones(9, 9) @ fl.ones(9, 9)).sum().item())"


def run(**variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    return subprocess.run(
        [sys.executable, "-c", SCRIPT],
        capture_output=True,
        text=True,
        timeout=60,
        env=environment | variables,
    )


def test_our_thread_count_beats_openmps():
    assert run(OMP_NUM_THREADS="3").stdout.split() == ["3", "729.0"]
    assert run(OMP_NUM_THREADS="3", FUSELET_NUM_THREADS="5").stdout.split() == ["5", "729.0"]


@pytest.mark.parametrize(
    ("name", "value"), [("FUSELET_ISA", "avx9"), ("FUSELET_NUM_THREADS", "0"), ("FUSELET_NUM_THREADS", "2x")]
)
def test_a_bad_value_is_named(name, value):
    assert re.search(f"ValueError: {name}.*'{value}'", run(**{name: value}).stderr)


def test_the_profile_lists_steps_only_when_asked():
    assert re.search(r"\d us +[\d.]+% +matmul", run(FUSELET_PROFILE="1").stderr)
    assert run(FUSELET_PROFILE="0").stderr == ""
