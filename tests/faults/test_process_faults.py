"""Forks, threads, other libraries, signals and the floating-point mode."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fuselet as fl
from fuselet import _core

WORK = """
def work(lib):
    x = lib.ones(300, 300, requires_grad=True)
    (x @ x).sum().backward()
    return x.grad.mean().item()
"""


def command(script):
    return [sys.executable, "-c", WORK + textwrap.dedent(script)]


def output_of(script, **variables):
    environment = os.environ | variables
    run = subprocess.run(command(script), capture_output=True, text=True, timeout=120, env=environment)
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def test_a_child_works_after_a_fork_even_in_the_middle_of_a_plan():
    script = """
        import os, threading, fuselet as fl
        fl.set_num_threads(3)
        work(fl)
        pending, done = fl.ones(3) * 2, threading.Event()
        def churn():
            while not done.is_set():
                work(fl)
        thread = threading.Thread(target=churn)
        thread.start()
        for _ in range(8):
            if os.fork() == 0:
                os._exit(work(fl) != 600 or pending.tolist() != [2, 2, 2])
            print(os.wait()[1])
        done.set()
        thread.join()
    """
    assert output_of(script) == ["0"] * 8


@pytest.mark.parametrize("order", ["torch, fuselet", "fuselet, torch"])
def test_beside_pytorch(order):
    script = f"import {order}; print(work(torch), work(fuselet), work(torch))"
    assert output_of(script) == ["600.0"] * 3


def test_exit_is_clean_with_pending_work_hooks_and_a_busy_daemon_thread():
    script = """
        import threading, fuselet as fl
        def churn():
            while True:
                work(fl)
        threading.Thread(target=churn, daemon=True).start()
        print(work(fl))
        x = fl.ones(3, requires_grad=True)
        y = x * 2
        y.register_hook(lambda grad: grad + x)
    """
    assert output_of(script) == ["600.0"]


def test_the_narrowest_instruction_set_can_be_forced():
    narrowest = _core.instruction_sets()[0]
    script = "import fuselet as fl; print(fl._core.instruction_set(), work(fl))"
    assert output_of(script, FUSELET_ISA=narrowest) == [narrowest, "600.0"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_threads_follow_the_affinity_mask_and_survive_exceeding_it():
    script = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import fuselet as fl
        print(fl.get_num_threads())
        fl.set_num_threads(16)
        print(work(fl))
    """
    assert output_of(script) == ["1", "600.0"]


def test_python_threads_train_independently(device):
    shared = fl.ones(64, 64, device=device)

    def train(target):
        w = fl.zeros(64, 64, device=device, requires_grad=True)
        for _ in range(25):
            ((w - target * (shared @ shared) / 64) ** 2).sum().backward()
            with fl.no_grad():
                w -= 0.25 * w.grad
            w.grad = None
            w[0, 0].item()
        return w.mean().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train, range(8))) == pytest.approx(list(range(8)), rel=1e-5)


def test_grad_mode_belongs_to_its_thread():
    with fl.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(fl.is_grad_enabled).result()
        assert not fl.is_grad_enabled()


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
def test_denormals_are_flushed_inside_kernels_and_nowhere_else(instruction_set):
    _core.set_instruction_set(instruction_set)
    fl.set_num_threads(3)
    tiny = fl.from_numpy(np.full((600, 600), 1e-22, np.float32))
    assert not (tiny * tiny).numpy().any()
    assert not (tiny @ tiny).numpy().any()
    assert np.float32(1e-22) * np.float32(1e-22) > 0
    assert sys.float_info.min / 2 > 0


@pytest.mark.parametrize(
    "call",
    [
        "(x.repeat(3, 3) @ x.repeat(3, 3) @ x.repeat(3, 3)).sum()",
        "(x.view(-1)[:40000, None] * x.view(-1)[:40000]).sin().cos().exp().tanh().erf().sum()",
        "fl.randperm(300_000_000)[0]",
        "fl.nn.functional.conv2d(x[None, None], x[None, None, :200, :200]).sum()",
    ],
)
def test_ctrl_c_stops_a_long_call(call):
    script = f"""
        import signal, time, fuselet as fl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        fl.set_num_threads(2)
        x = fl.rand(2500, 2500)
        fl.synchronize()
        try:
            print("started", flush=True)
            {call}.item()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        print(work(fl))
    """
    with subprocess.Popen(command(script), stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            # Each call takes far longer than this if nothing stops it.
            child.wait(timeout=5)
            assert child.stdout.read().split() == ["interrupted", "600.0"]
        finally:
            child.kill()
