"""How sure a net is: the spread of its predictions under dropout, or across an ensemble."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fuselet import _core
from fuselet._core import Tensor, where
from fuselet.autograd import no_grad
from fuselet.nn import Module, RNNBase
from fuselet.nn._modes import evaluating
from fuselet.nn.dropout import _DropoutNd

__all__ = ["Prediction", "ensemble", "mc_dropout"]


class Prediction(NamedTuple):
    """Statistics of the samples. Entropies are in nats, lack the class axis, and are None for regression."""

    mean: Tensor
    variance: Tensor  # The mean squared deviation, with no Bessel correction.
    entropy: Tensor | None  # Of the mean: all of the uncertainty.
    mutual_information: Tensor | None  # The part of it that comes from the samples' disagreement.


def mc_dropout(net: Module, input: Tensor, samples: int = 30, *, logits: bool = True) -> Prediction:
    """Monte Carlo dropout (Gal and Ghahramani): `samples` passes in which only dropout acts as in training.

    With `logits`, outputs (N, C, ...) are first turned into probabilities: by softmax, or by sigmoid if C is
    1. Batch norm uses its running statistics and leaves them alone, and every module gets its mode back.
    """
    if samples < 1:
        raise ValueError(f"mc_dropout: samples must be at least 1, but got {samples}")
    layers = [module for module in net.modules() if _drops_out(module)]
    if not layers:
        raise ValueError(f"mc_dropout: this {type(net).__name__} has no dropout layer, such as nn.Dropout")
    with evaluating(net), no_grad():
        for layer in layers:
            layer.train()
        return _summarise([net] * samples, input, logits)


def ensemble(nets: Iterable[Module], input: Tensor, *, logits: bool = True) -> Prediction:
    """The same statistics over several nets, each in evaluation mode."""
    members = list(nets)
    if not members:
        raise ValueError("ensemble: expected at least one net")
    with evaluating(*members), no_grad():
        return _summarise(members, input, logits)


def _drops_out(module: Module) -> bool:
    if isinstance(module, RNNBase):
        return module.dropout > 0 and module.num_layers > 1
    return isinstance(module, _DropoutNd)


def _summarise(passes: list[Module], input: Tensor, logits: bool) -> Prediction:
    """Welford's running moments. Each pass is evaluated alone, which bounds memory and repeats one plan."""
    link: Callable[[Tensor], Tensor] = _probabilities if logits else lambda output: output
    for count, net in enumerate(passes, 1):
        output = net(input.clone())  # A first layer may work in place.
        sample = link(output.float() if output.dtype == _core.bfloat16 else output)
        if count == 1:
            mean, squares, entropies = (
                _core.zeros_like(sample),
                _core.zeros_like(sample),
                sample.new_zeros(()),
            )
        if sample.shape != mean.shape:
            raise ValueError(f"the outputs differ in shape: {mean.shape} and {sample.shape}")
        deviation = sample - mean
        mean = mean + deviation / count
        squares = squares + deviation * (sample - mean)
        if logits:
            entropies = entropies + _entropy(sample)
        del output, sample, deviation
        _core.evaluate()
    if not logits:
        return Prediction(mean, squares / len(passes), None, None)
    entropy = _entropy(mean)
    return Prediction(mean, squares / len(passes), entropy, (entropy - entropies / len(passes)).relu())


def _probabilities(logits: Tensor) -> Tensor:
    if logits.ndim < 2:
        raise ValueError(f"expected logits (N, C, ...), but got {logits.shape}; for regression, logits=False")
    return logits.sigmoid() if logits.shape[1] == 1 else logits.softmax(1)


def _entropy(probabilities: Tensor) -> Tensor:
    if probabilities.shape[1] == 1:
        probabilities = _core.cat([probabilities, 1 - probabilities], 1)
    return where(probabilities == 0, 0, -probabilities * probabilities.log()).sum(1)
