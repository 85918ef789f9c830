"""NVIDIA GPUs, under the names of `torch.cuda`. The back end is loaded on first use."""

from types import SimpleNamespace
from typing import Any

from fuselet import _core
from fuselet._composed.legacy import tensor_types
from fuselet._submodules import add_submodules
from fuselet.amp import GradScaler, autocast

Device = _core.device | str | int | None

manual_seed = manual_seed_all = _core.manual_seed  # One random stream serves every device.
empty_cache = _core.empty_cache
BoolTensor, ByteTensor, IntTensor, LongTensor, BFloat16Tensor, FloatTensor, DoubleTensor = tensor_types(True)


def _autocast(enabled: bool = True, dtype: _core.dtype | None = None) -> autocast:
    return autocast("cuda", dtype, enabled)


amp = SimpleNamespace(autocast=_autocast, GradScaler=GradScaler)  # The older home of `fuselet.amp`.
add_submodules(__name__, amp=amp)


def device_count() -> int:
    """The number of GPUs, or 0 without the GPU build or a driver. `init` raises the reason."""
    try:
        return _core.cuda_device_count()
    except RuntimeError:
        return 0


def is_available() -> bool:
    return device_count() > 0


def init() -> None:
    """Starts the first GPU now, or raises why it cannot be used."""
    _report(None)


def current_device() -> int:
    """Always 0: "cuda" means "cuda:0"."""
    return 0


def set_device(device: Device) -> None:
    """Accepts only the first GPU, which is always the current one."""
    if _resolve(device).index:
        raise ValueError(
            f'"cuda" always means "cuda:0", so name {_resolve(device)} where you move things to it'
        )


def synchronize(device: Device = None) -> None:
    """Evaluates what is pending on the device, and waits for the work of every library on it."""
    _core.cuda_synchronize(_resolve(device))


def get_device_name(device: Device = None) -> str:
    return str(_report(device)["name"])


def get_device_capability(device: Device = None) -> tuple[int, int]:
    return divmod(int(_report(device)["architecture"]), 10)


def is_bf16_supported() -> bool:
    """Every GPU that Fuselet runs on has bfloat16."""
    return is_available()


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The device's free and total bytes, over all processes."""
    report = _report(device)
    return report["free_bytes"], report["total_bytes"]


def memory_allocated(device: Device = None) -> int:
    """The bytes of evaluated tensors and of the arena that plans share."""
    return _core.statistics(_resolve(device))["bytes_in_use"]


def memory_reserved(device: Device = None) -> int:
    """`memory_allocated`, and the bytes that `empty_cache` would return besides."""
    return memory_allocated(device) + _core.statistics(_resolve(device))["bytes_cached"]


def _resolve(device: Device) -> _core.device:
    if device is None or isinstance(device, int):
        return _core.device("cuda", device or 0)
    resolved = _core.device(str(device))
    if resolved.type != "cuda":
        raise ValueError(f"expected a CUDA device, got {resolved}")
    return resolved


def _report(device: Device) -> dict[str, Any]:
    return _core.cuda_report(_resolve(device))


def _locate_libraries() -> tuple[str, list[str]]:
    """For the engine: the back end's file, and the library directories of NVIDIA's wheels."""
    from importlib.util import find_spec
    from pathlib import Path

    back_end = Path(_core.__file__).with_name("libfuselet_cuda.so")
    if not back_end.exists():
        raise RuntimeError(
            "this Fuselet was built without CUDA; in its source folder, run "
            "`FUSELET_CUDA=1 pip install '.[cuda]'`"
        )
    wheels = find_spec("nvidia")
    roots = (wheels and wheels.submodule_search_locations) or []
    return str(back_end), [f"{root}/{package}/lib" for root in roots for package in ("cu13", "cudnn")]
