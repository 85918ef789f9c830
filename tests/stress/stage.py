"""Runs the source of a call in one library, and gives all that can be seen of it as plain data."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from support.compare import dtype_name, to_numpy

MOST_ELEMENTS = 10**5


class Stage:
    """The public methods are what the source may use."""

    def __init__(self, lib):
        self.lib = lib
        self._random = np.random.default_rng(0)
        self._leaves, self._inputs, self._optimizer = [], [], None
        self._stream = lib.get_rng_state().tolist() if lib.__name__ == "fuselet" else None

    def __call__(self, source):
        """The result and the inputs afterwards, their gradients, and whether chance had a part."""
        names = {name: getattr(self, name) for name in dir(self) if not name.startswith("_")}
        result = eval(source, names | {"np": np, "inf": math.inf, "nan": math.nan})
        tensors = []
        seen = self._plain([result, self._inputs], tensors)
        is_random = self._stream is not None and self._stream != self.lib.get_rng_state().tolist()
        tracked = [x for x in tensors[: len(tensors) - len(self._inputs)] if x.requires_grad]
        if tracked:
            sum((x * self._pattern(x.shape)).sum() for x in tracked[:4]).backward()
        grads = [self.lib.zeros_like(x) if x.grad is None else x.grad for x in self._leaves]
        return seen, self._plain(grads, []), is_random or "Generator" in source

    def _plain(self, value, tensors):
        if isinstance(value, self.lib.Tensor):
            if math.prod(max(size, 1) for size in value.shape) > MOST_ELEMENTS:
                raise TooLargeToReadError
            tensors.append(value)
            return dtype_name(value), to_numpy(value)
        if isinstance(value, list | tuple | Iterator):
            return [self._plain(item, tensors) for item in itertools.islice(value, 50)]
        if isinstance(value, int | float):
            return "number", np.array(value, float)
        return None

    def _pattern(self, shape):
        return self.lib.tensor(np.sin(np.arange(1, math.prod(shape) + 1, dtype=np.float32)).reshape(shape))

    def _input(self, array):
        x = self.lib.tensor(np.asarray(array))
        if x.is_floating_point():  # A copy of the leaf, so that in-place ops may write to it.
            self._leaves.append(x.requires_grad_())
            x = x.clone()
        self._inputs.append(x)
        return x

    def new(self, *shape):
        return self._input(self._random.standard_normal(shape, np.float32))

    def shares(self, *shape):
        return self._input(self._random.uniform(0.05, 0.95, shape).astype(np.float32))

    def index(self, bound, *shape):
        """Each as seldom as can be, since PyTorch leaves open which of two writes to one place wins."""
        return self._input(np.resize(self._random.permutation(bound), shape))

    def flags(self, *shape):
        return self._input(self._random.random(shape) < 0.5)

    def spoiled(self, x, value):
        return self.lib.where(self._pattern(x.shape) > 0.8, value, x.detach())

    def picture(self, channels, height, width):
        return Image.new(["L", "LA", "RGB", "RGBA"][channels - 1], (width, height), "orange")

    def filled(self, layer):
        """With the same weights in both libraries."""
        for parameter in layer.parameters():
            if math.prod(parameter.shape) > MOST_ELEMENTS:
                raise TooLargeToReadError
            parameter.data.copy_(self._pattern(parameter.shape))
            self._leaves.append(parameter)
        self._stream = self._stream and self.lib.get_rng_state().tolist()
        return layer

    def parameters(self):
        parameters = [self._pattern(shape).requires_grad_() for shape in ((2, 3), (2,))]
        sum((x * x).sum() for x in parameters).backward()
        self._inputs += parameters
        return parameters

    def optimizer(self):
        """The same one each time."""
        self._optimizer = self._optimizer or self.lib.optim.SGD(self.parameters(), lr=0.1, momentum=0.5)
        return self._optimizer

    def trained(self, optimizer):
        def closure():
            optimizer.zero_grad()
            loss = sum((x * x).sum() for group in optimizer.param_groups for x in group["params"])
            if not getattr(optimizer, "calls_backward", False):
                loss.backward()
            return loss

        for _ in range(2):
            optimizer.step(closure)
        optimizer.load_state_dict(optimizer.state_dict())

    def rates(self, schedule):
        rates = []
        for _ in range(6):
            schedule.optimizer.step()
            schedule.step(*[1.0] * ("Plateau" in type(schedule).__name__))
            rates.append(float(schedule.optimizer.param_groups[0]["lr"]))
        return rates

    def listed(self, samples):
        if hasattr(samples, "__iter__"):
            return list(itertools.islice(samples, 20))
        return [samples[i] for i in range(min(len(samples), 20))] if hasattr(samples, "__len__") else None

    def scored(self, metric, *batch, **named):
        metric.update(*batch, **named)
        return metric.compute()

    def described(self, distribution, *value, **named):
        return distribution.log_prob(*value, **named), distribution.entropy()


class TooLargeToReadError(Exception):
    pass
