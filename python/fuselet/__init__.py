"""Deep learning with PyTorch's API, where each training step runs as one fused, cached plan.

Importing stays quick because NumPy, safetensors and tqdm are loaded only by the functions that use them.
"""

import builtins as _builtins
import importlib as _importlib
import math as _math
import os as _os
import typing as _typing

from fuselet import (
    _core,
    _pickling,  # noqa: F401  Importing it lets tensors be pickled and copied.
    accelerator as accelerator,
    amp as amp,
    autograd as autograd,
    backends as backends,
    cuda as cuda,
    metrics as metrics,
    nn as nn,
    optim as optim,
    random as random,
    regularize as regularize,
    uncertainty as uncertainty,
)
from fuselet._composed import *  # noqa: F403
from fuselet._core import *  # noqa: F403  Tensors, dtypes and every tensor function.
from fuselet._dlpack import from_dlpack as from_dlpack
from fuselet._hints import (
    channels_last as channels_last,
    channels_last_3d as channels_last_3d,
    compile as compile,
    contiguous_format as contiguous_format,
    get_default_dtype as get_default_dtype,
    memory_format as memory_format,
    preserve_format as preserve_format,
    use_deterministic_algorithms as use_deterministic_algorithms,
)
from fuselet._printing import set_printoptions as set_printoptions
from fuselet.amp import autocast as autocast
from fuselet.autograd import (
    enable_grad as enable_grad,
    inference_mode as inference_mode,
    no_grad as no_grad,
    set_grad_enabled as set_grad_enabled,
)
from fuselet.backends import (
    get_float32_matmul_precision as get_float32_matmul_precision,
    set_float32_matmul_precision as set_float32_matmul_precision,
)
from fuselet.random import (
    get_rng_state as get_rng_state,
    initial_seed as initial_seed,
    set_rng_state as set_rng_state,
)
from fuselet.serialization import load as load, save as save

# The package's own modules take these from `_core`.
del attach_function, clear_grads, run_backward, run_grad, undo_on_failure, update_each, with_grads  # noqa: F821
del after_backward, cuda_device_count, cuda_report, cuda_stream, cuda_synchronize, import_dlpack  # noqa: F821
del checked, placeholder, recorded_graph, start_profile, stop_profile  # noqa: F821
del take_multiply_adds, allow_tf32, set_allow_tf32, autocast_dtype, set_autocast_dtype  # noqa: F821
del adaptive_avg_pool2d, adaptive_avg_pool3d, adaptive_max_pool2d, adaptive_max_pool3d  # noqa: F821
del avg_pool2d, avg_pool3d, constant_pad, cross_entropy, leaky_relu, linear  # noqa: F821
del Machine, unit_log_partition, unit_mean, unit_sample  # noqa: F821

__version__ = "0.1.0"

float = _core.float32
double = _core.float64
int = _core.int32
long = _core.int64
e, inf, nan, pi = _math.e, _math.inf, _math.nan, _math.pi


def is_tensor(obj: object) -> _builtins.bool:
    return isinstance(obj, _core.Tensor)


if _os.environ.get("FUSELET_PROFILE", "") not in ("", "0"):
    _importlib.import_module("fuselet.profiling").profile_until_exit()

# Names that are imported on first use, each with the module that it is, or that holds it.
_LAZY = {
    **dict.fromkeys(("boltzmann", "BoltzmannTrainer", "DBMTrainer", "DBNTrainer", "RBMTrainer"), "boltzmann"),
    "GANTrainer": "gan",
    "Trainer": "train",
    "data": "data",
    "distributed": "distributed",
    "distributions": "distributions",
    "gan": "gan",
    "interop": "interop",
    "export_onnx": "export",
    "linalg": "linalg",
    "models": "models",
    "profile": "profiling",
    "train": "train",
    "utils": "utils",
    "vision": "vision",
    "summary": "_summary",
}

if _typing.TYPE_CHECKING:
    from fuselet import (
        boltzmann as boltzmann,
        data as data,
        distributed as distributed,
        distributions as distributions,
        gan as gan,
        interop as interop,
        linalg as linalg,
        models as models,
        train as train,
        utils as utils,
        vision as vision,
    )
    from fuselet._summary import summary as summary
    from fuselet.boltzmann import (
        BoltzmannTrainer as BoltzmannTrainer,
        DBMTrainer as DBMTrainer,
        DBNTrainer as DBNTrainer,
        RBMTrainer as RBMTrainer,
    )
    from fuselet.export import export_onnx as export_onnx
    from fuselet.gan import GANTrainer as GANTrainer
    from fuselet.profiling import profile as profile
    from fuselet.train import Trainer as Trainer
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'fuselet' has no attribute {name!r}")
        module = _importlib.import_module(f"fuselet.{_LAZY[name]}")
        globals()[name] = found = module if name == _LAZY[name] else getattr(module, name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
