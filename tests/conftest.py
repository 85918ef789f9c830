"""Runs tests on every back end at hand.

A test that takes `backend` runs on each CPU instruction set and on CUDA; one that takes `device`
runs on the default instruction set and on CUDA. Both fixtures give a device name. Choose with
pytest's own options: `-m cuda`, `-m "not cuda"`, `-m "cuda and not large"`, `-k avx2`.
"""

import signal

import pytest

import fuselet as fl
from fuselet import _core

CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


def pytest_configure(config):
    # A shell's background job starts with Ctrl-C ignored, and the tests of interrupts would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for marker in (
        "cuda: needs the CUDA back end, on a GPU or on the host stand-in",
        "gpu: needs a real GPU",
        "large: too much work for the host stand-in or for compute-sanitizer",
    ):
        config.addinivalue_line("markers", marker)


def pytest_collection_modifyitems(items):
    has_cuda = fl.cuda.is_available()
    has_gpu = has_cuda and "stand-in" not in fl.cuda.get_device_name()
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if "cuda" in marks and not has_cuda:
            item.add_marker(pytest.mark.skip(reason="no CUDA back end"))
        elif ("gpu" in marks or {"cuda", "large"} <= marks) and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(autouse=True)
def _known_settings():
    """Each test starts seeded and without TF32, and leaves no setting behind."""
    instruction_set, threads = _core.instruction_set(), fl.get_num_threads()
    tf32 = _core.allow_tf32()
    _core.set_allow_tf32(False, False)
    fl.manual_seed(0)
    yield
    _core.set_instruction_set(instruction_set)
    fl.set_num_threads(threads)
    _core.set_allow_tf32(*tf32)
    _core.set_grad_enabled(True)


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture(params=[*_core.instruction_sets(), CUDA])
def backend(request):
    if request.param == "cuda":
        return "cuda"
    _core.set_instruction_set(request.param)
    return "cpu"
