"""Starting the back end, its errors, its kernel cache and its settings."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import fuselet as fl
from fuselet import nn

SUM = """
x = fl.arange(5, device='cuda')
print((x * x).sum().item(), fl._core.cuda_report('cuda')['kernels_compiled'])
"""


def start(code, **environment):
    command = [sys.executable, "-Wignore", "-c", f"import fuselet as fl\n{code}"]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def output_of(code, **environment):
    return start(code, **environment).communicate(timeout=100)[0]


@pytest.fixture
def stand_in():
    if "stand-in" not in fl.cuda.get_device_name():
        pytest.skip("only the stand-in can pose as another machine")


def test_without_a_gpu_the_error_says_what_is_missing():
    if fl.cuda.is_available():
        pytest.skip("CUDA works here")
    assert fl.cuda.device_count() == 0
    with pytest.raises(RuntimeError, match=r"built without CUDA|driver|CUDA-capable"):
        fl.ones(2, device="cuda")
    assert fl.ones(2).sum().item() == 2


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"STAND_IN_VERSION": "12040"}, "the NVIDIA driver is too old: it supports CUDA 12.4"),
        ({"STAND_IN_MAJOR": "7"}, "host stand-in has compute capability 7.0"),
    ],
)
def test_an_old_machine_is_named(stand_in, environment, message):
    assert f"RuntimeError: {message}" in output_of(SUM, **environment)


@pytest.mark.cuda
@pytest.mark.parametrize(("file", "remedy"), [("libcuda.so.1", "driver"), ("libnvrtc.so.13", "pip install")])
def test_a_library_that_does_not_load_is_named(stand_in, tmp_path, file, remedy):
    for name in ("libcuda.so.1", "libnvrtc.so.13"):
        (tmp_path / name).symlink_to(f"{os.environ['FUSELET_CUDA_PATH']}/{name}")
    (tmp_path / file).unlink()
    (tmp_path / file).touch()
    error = output_of(SUM, FUSELET_CUDA_PATH=str(tmp_path)).splitlines()[-1]
    assert error.startswith(f"RuntimeError: cannot load {file}")
    assert remedy in error


@pytest.mark.cuda
def test_bad_devices():
    with pytest.raises(RuntimeError, match="there is no cuda:99"):
        fl.ones(2, device="cuda:99")
    with pytest.raises(RuntimeError, match=r"cpu.*cuda:0|cuda:0.*cpu"):
        fl.ones(2, device="cuda") + fl.ones(2)
    with pytest.raises(ValueError, match="expected a CUDA device, got cpu"):
        fl.cuda.synchronize("cpu")


@pytest.mark.cuda
def test_running_out_of_memory_leaves_the_gpu_usable():
    _, total = fl.cuda.mem_get_info()
    with pytest.raises(MemoryError, match="out of memory on cuda:0"):
        fl.ones(total - 100, dtype=fl.uint8, device="cuda").__dlpack__()
    assert fl.ones(3, device="cuda").sum().item() == 3


@pytest.mark.cuda
def test_a_forked_child_keeps_the_cpu_and_is_refused_the_gpu():
    code = """
import os
x = fl.ones(3, device='cuda').exp()
fl.synchronize()
if os.fork() == 0:
    y = fl.ones(3) * 2
    fl.synchronize()
    print(y.sum().item(), flush=True)
    x.tolist()
os.wait()
print(len((x * 2).tolist()))
"""
    lines = output_of(code).splitlines()
    assert (lines[0], lines[-1]) == ("6.0", "3")
    assert "forked after CUDA had started" in lines[-2]


@pytest.mark.cuda
def test_processes_share_the_kernel_cache_and_survive_its_damage(tmp_path):
    cache = {"FUSELET_CACHE_DIR": str(tmp_path)}
    for process in [start(SUM, **cache) for _ in range(3)]:
        assert process.communicate(timeout=100)[0].split()[0] == "30"
    assert output_of(SUM, **cache) == "30 0\n"
    files = list((tmp_path / "kernels").iterdir())
    for file in files:
        file.write_bytes(file.read_bytes()[:-10])
    assert output_of(SUM, **cache) == f"30 {len(files)}\n"
    assert output_of(SUM, FUSELET_CACHE_DIR=str(files[0])) == f"30 {len(files)}\n"


@pytest.mark.cuda
def test_a_full_kernel_cache_drops_what_has_gone_unused_for_longest(tmp_path):
    cache, folder = {"FUSELET_CACHE_DIR": str(tmp_path)}, tmp_path / "kernels"
    output_of(SUM, **cache)
    used = list(folder.iterdir())
    foreign, oldest, older, old = (folder / name for name in ("notes", "a" * 16, "b" * 16, "c" * 16))
    for file in (foreign, oldest, older, old):
        with file.open("wb") as sparse:
            sparse.truncate(200 << 20)
    for time, file in enumerate([*used, foreign, oldest, older, old]):
        os.utime(file, (time, time))
    assert output_of(f"{SUM}print(x.max().item())", **cache) == "30 0\n4\n"
    assert all(file.exists() for file in [*used, foreign, older, old])
    assert not oldest.exists()


@pytest.mark.cuda
@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize("libraries", [("fuselet", "torch"), ("torch", "fuselet")], ids=str)
def test_cudnn_is_shared_with_pytorch_whoever_loads_it(libraries):
    code = f"""
import importlib
for name in {libraries}:
    lib = importlib.import_module(name)
    x, w = lib.ones(64, 256, 8, 8, device='cuda'), lib.ones(512, 256, 3, 3, device='cuda')
    print(lib.nn.functional.conv2d(x, w).mean().item())
"""
    assert output_of(code) == "2304.0\n2304.0\n"


@pytest.mark.cuda
def test_autocast_nests_and_keeps_parameters_and_gradients_in_float32():
    layer, x = nn.Linear(8, 4).cuda(), fl.randn(5, 8, device="cuda")
    with fl.autocast("cuda"):
        low = layer(x)
        with fl.autocast("cuda", enabled=False):
            exact = layer(x)
        assert layer(x).dtype == fl.bfloat16
    low.float().sum().backward()
    assert (low.dtype, exact.dtype, layer(x).dtype) == (fl.bfloat16, fl.float32, fl.float32)
    assert layer.weight.grad.dtype == fl.float32
    np.testing.assert_allclose(low.float().tolist(), exact.tolist(), atol=0.03)
    with pytest.raises(ValueError, match="bfloat16"):
        fl.autocast("cuda", dtype=fl.float64)


def test_tf32_has_pytorchs_defaults_and_names():
    defaults = output_of("print(fl.backends.cuda.matmul.allow_tf32, fl.backends.cudnn.allow_tf32)")
    assert defaults == f"{torch.backends.cuda.matmul.allow_tf32} {torch.backends.cudnn.allow_tf32}\n"
    fl.set_float32_matmul_precision("high")
    assert fl._core.allow_tf32() == (True, False)
    fl.backends.cudnn.allow_tf32 = True
    fl.backends.cuda.matmul.allow_tf32 = False
    assert (fl.get_float32_matmul_precision(), fl._core.allow_tf32()) == ("highest", (False, True))
    with pytest.raises(ValueError, match="'low'"):
        fl.set_float32_matmul_precision("low")
