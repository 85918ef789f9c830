"""The probability distributions that latent-variable models and samplers are written in."""

from fuselet._signatures import name_wrong_types
from fuselet._submodules import add_submodules
from fuselet.distributions import continuous, discrete, distribution
from fuselet.distributions.continuous import Laplace, Uniform
from fuselet.distributions.discrete import Bernoulli, Categorical
from fuselet.distributions.distribution import Distribution, Independent, kl_divergence
from fuselet.distributions.normal import Normal

__all__ = [
    "Bernoulli",
    "Categorical",
    "Distribution",
    "Independent",
    "Laplace",
    "Normal",
    "Uniform",
    "kl_divergence",
]

add_submodules(__name__, bernoulli=discrete, categorical=discrete, laplace=continuous, uniform=continuous)
add_submodules(__name__, independent=distribution, kl=distribution)

name_wrong_types(globals())
