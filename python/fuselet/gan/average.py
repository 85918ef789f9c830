"""The moving average of a generator's weights, which draws better samples than the generator itself."""

from __future__ import annotations

import copy
from collections.abc import Callable

from fuselet import _core, nn
from fuselet._core import Tensor, update_each
from fuselet._random import keeping_stream
from fuselet.autograd import no_grad

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_CALIBRATION_BATCHES = 16
_WARM_UP = 9  # At first, the average spans about the last ninth of the updates.


class MovingAverage(nn.Module):
    """`network` is the averaged copy.

    The batch-norm statistics of averaged weights are not the averages of the statistics. They are therefore
    measured afresh, from fixed noise, when the network is next used or saved.
    """

    def __init__(self, generator: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(generator).requires_grad_(False).eval()
        self.register_buffer("in_use", _core.tensor(False))
        self._settled = True

    def train(self, mode: bool = True) -> MovingAverage:
        return super().train(False)

    def updater(self, generator: nn.Module, decay: float) -> Callable[[int], None]:
        """The function that takes in the generator after its update of a given number, counted from 0."""
        averages: list[Tensor] = list(self.network.parameters())
        weights: list[Tensor] = list(generator.parameters())

        def update(count: int) -> None:
            share = max(1 - decay, _WARM_UP / (_WARM_UP + count))
            update_each(lambda average, weight: (average.lerp(weight, share),), [averages], [weights])
            self._settled = False

        return update

    @no_grad()
    @keeping_stream()
    def settle(self, generator: nn.Module, run_on_noise: Callable[[nn.Module], object]) -> None:
        """Brings the buffers up to date. They depend on the weights alone, not on when this is called."""
        if self._settled:
            return
        for own, live in zip(self.network.buffers(), generator.buffers(), strict=True):
            own.copy_(live)
        layers = [layer for layer in self.network.modules() if isinstance(layer, BATCH_NORMS)]
        momenta = [layer.momentum for layer in layers]
        try:
            _core.manual_seed(0)
            for count in range(1, _CALIBRATION_BATCHES + 1 if layers else 0):
                for layer in layers:
                    layer.train().momentum = 1 / count
                run_on_noise(self.network)
                _core.evaluate()
        finally:
            for layer, momentum in zip(layers, momenta, strict=True):
                layer.eval().momentum = momentum
        self.in_use.fill_(True)
        self._settled = True
