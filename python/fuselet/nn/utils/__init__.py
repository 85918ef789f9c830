"""Tools that act on a module's parameters or their gradients."""

from fuselet._signatures import name_wrong_types
from fuselet._submodules import add_submodules
from fuselet.nn.utils import reparametrize, rnn
from fuselet.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_, get_total_norm
from fuselet.nn.utils.reparametrize import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)
from fuselet.nn.utils.vectors import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "get_total_norm",
    "parameters_to_vector",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

add_submodules(__name__, spectral_norm=reparametrize, weight_norm=reparametrize)

name_wrong_types(globals())
