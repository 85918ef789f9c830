"""torchvision, as a reference for transforms and ported scripts."""

import sys

import pytest
import torch

try:
    torchvision = pytest.importorskip("torchvision")
except RuntimeError:
    # PyPI's wheel cannot load its detection kernels beside a CPU build of PyTorch, and then fails to describe
    # these two. The tests use only its Python code.
    for name in [name for name in sys.modules if name.startswith("torchvision")]:
        del sys.modules[name]
    for op in ("nms", "qnms"):
        torch.library.define(
            f"torchvision::{op}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        )
    import torchvision

__all__ = ["torchvision"]
