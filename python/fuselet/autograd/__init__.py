"""Reverse-mode differentiation: gradient modes, explicit gradients and user-defined functions."""

from fuselet._composed.legacy import Variable
from fuselet._signatures import name_wrong_types
from fuselet.autograd import functional
from fuselet.autograd.checking import gradcheck
from fuselet.autograd.function import Function, FunctionCtx
from fuselet.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from fuselet.autograd.gradients import backward, grad

__all__ = [
    "Function",
    "FunctionCtx",
    "Variable",
    "backward",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]

name_wrong_types(globals())
