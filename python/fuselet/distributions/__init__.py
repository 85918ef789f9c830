"""The probability distributions that latent-variable models and samplers are written in."""

from fuselet.distributions.discrete import Bernoulli, Categorical
from fuselet.distributions.distribution import Distribution, Independent, kl_divergence
from fuselet.distributions.normal import Normal

__all__ = ["Bernoulli", "Categorical", "Distribution", "Independent", "Normal", "kl_divergence"]
