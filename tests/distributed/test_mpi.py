"""Data-parallel training, in real jobs of two ranks."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuselet as fl
from support.mpi import MPIEXEC, launch

JOBS = Path(__file__).with_name("jobs.py")


def finish(process):
    output, errors = process.communicate(timeout=120)
    return process.returncode, output, errors


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    with launch(JOBS, "everything", folder) as process:
        status, output, errors = finish(process)
    assert status == 0, errors
    return {
        "folder": folder,
        "output": output,
        "errors": errors,
        "ranks": [fl.load(folder / f"rank {r}") for r in (0, 1)],
    }


def listed(weights):
    return {name: tensor.tolist() for name, tensor in weights.items()}


def test_two_ranks_match_one_process_at_twice_the_batch(job):
    import jobs

    for name, alone in jobs.comparisons(12).items():
        first, second = (results[name] for results in job["ranks"])
        assert listed(first["weights"]) == listed(second["weights"]), name
        for key, weight in alone["weights"].items():
            np.testing.assert_allclose(first["weights"][key].numpy(), weight.numpy(), atol=1e-5, err_msg=name)
        for row, expected in zip(first.get("history", ()), alone.get("history", ()), strict=True):
            assert row == pytest.approx(expected, rel=1e-4), name


def test_exchanges(job):
    for results in job["ranks"]:
        assert results["exchanges"] == {
            "totals": [[3] * size for size in (3, 3, 2, 2, 5, 5)],
            "gradients": [[3, 3], None],
            "gathered": ["", "rank"],
        }


def test_ctrl_c_on_one_rank_stops_all_and_they_resume_bit_for_bit(job):
    runs = [run for results in job["ranks"] for run in results["resuming"]["runs"]]
    assert all(listed(run["weights"]) == listed(runs[0]["weights"]) for run in runs)
    assert all(run["history"] == runs[0]["history"] for run in runs)


def test_a_gan_is_the_same_on_both_ranks_and_after_resuming(job):
    (unbroken, resumed, earlier), (twin, resumed_twin, _) = (
        map(listed, results["gan"]) for results in job["ranks"]
    )
    assert unbroken == twin == resumed == resumed_twin != earlier


def test_ranks_have_their_own_noise_and_their_share_of_the_cores(job):
    first, second = job["ranks"]
    assert first["resuming"]["streams"] != second["resuming"]["streams"]
    assert first["threads"] == second["threads"] <= max(1, len(os.sched_getaffinity(0)) // 2)


def test_rank_0_alone_logs_and_saves(job):
    assert job["output"] == "hello from rank 0\n"
    assert job["errors"].count("epoch 3/3") == 1
    assert [path.name for path in job["folder"].glob("run*")] == ["run of rank 0"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("raise", "ZeroDivisionError"), ("exit", "has exited"), ("kill", ""), ("diverge", "out of step")],
)
def test_a_rank_that_fails_ends_the_job(name, message, tmp_path):
    with launch(JOBS, name, tmp_path) as process:
        status, _, errors = finish(process)
    assert status != 0
    assert message in errors


def test_ctrl_c_on_mpiexec_leaves_a_checkpoint(tmp_path):
    with launch(JOBS, "endless", tmp_path) as process:
        assert process.stdout.readline() == "training\n"
        process.send_signal(signal.SIGINT)
        _, _, errors = finish(process)
    checkpoint = fl.load(tmp_path / "last.safetensors")
    assert checkpoint["batch"] > 0 or checkpoint["epoch"] > 0
    assert len(checkpoint["ranks"]) == 2
    assert "KeyboardInterrupt" in errors


def test_a_script_for_mpi_also_runs_alone():
    script = "import fuselet as fl; fl.distributed.init(); print(fl.distributed.world_size())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


@pytest.mark.cuda
@pytest.mark.large
def test_ranks_on_gpus_end_with_the_same_weights(tmp_path):
    if not MPIEXEC.exists():
        pytest.skip("a machine that only checks the GPU need not have the mpich wheel")
    with launch(JOBS, "on_gpus", tmp_path) as process:
        status, _, errors = finish(process)
    assert status == 0, errors
    (first, weights), (second, twins) = (fl.load(tmp_path / f"rank {rank}") for rank in (0, 1))
    assert [fl.device(first), fl.device(second)] == [
        fl.device("cuda", i % fl.cuda.device_count()) for i in (0, 1)
    ]
    assert listed(weights) == listed(twins)


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(fl.distributed.world.world, "local_rank", 5)
    for count, expected in (0, "cpu"), (4, "cuda:1"), (8, "cuda:5"):
        monkeypatch.setattr(fl._core, "cuda_device_count", lambda count=count: count)
        assert str(fl.distributed.device()) == expected


@pytest.mark.skipif(fl.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_rank_takes_the_cpu_where_there_is_no_driver():
    assert fl.distributed.device() == fl.device("cpu")
