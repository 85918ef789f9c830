"""What a user can ask of any Boltzmann machine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet._counts import at_least, positive
from fuselet.autograd import no_grad
from fuselet.boltzmann import partition
from fuselet.boltzmann.coding import as_tensor, shaped_like
from fuselet.boltzmann.energy import LayeredEnergy, States
from fuselet.boltzmann.partition import Enumeration, Estimate

MEAN_FIELD_SWEEPS = 30
_METHODS = ("auto", "exact", "ais", "reverse_ais")


class Model(LayeredEnergy):
    """The base of `RBM`, `DBM` and `BoltzmannMachine`.

    Data is a tensor, an array or a data set, whose samples may have any shape. Categorical units take
    category numbers or one-hot columns. They give numbers when drawn, and means as (N, units, categories).
    """

    def forward(self, v: Any) -> Tensor:
        return self.features(v)

    @no_grad()
    def features(self, v: Any, sweeps: int = MEAN_FIELD_SWEEPS) -> Tensor:
        """The means of the top layer's hidden units given `v`."""
        return self.hidden_means(v, sweeps)[-1]

    @no_grad()
    def hidden_means(self, v: Any, sweeps: int = MEAN_FIELD_SWEEPS) -> list[Tensor]:
        """Those of each hidden layer. They are exact in an RBM, and else take `sweeps` of mean field."""
        first, *others = self.infer(self.encode(v), positive("sweeps", sweeps))
        return others or [first[:, self.coding.layer.width :]]

    @no_grad()
    def reconstruct(self, v: Any, sweeps: int = MEAN_FIELD_SWEEPS) -> Tensor:
        """The visible means given the hidden means given `v`."""
        v = self.placed(v)
        means = self.infer(self.encode(v), positive("sweeps", sweeps))
        return shaped_like(v, self.coding.means(self.visible_means(means)))

    def visible_means(self, states: States) -> Tensor:
        """Of each visible unit given all other units."""
        return self.layers[0].units.mean(self.visible_part(self.fields(states)[0]))

    # Sampling

    @no_grad()
    def sample(self, n: int, steps: int = 1000, *, temperature: float = 1.0, means: bool = False) -> Tensor:
        """Runs `n` chains from noise. With `means`, gives the last sweep's means instead of its draws."""
        self.check_parameters()
        return self._run(self.noise(at_least("n", n, 0)), steps, temperature, None, means)

    @no_grad()
    def gibbs(
        self, v: Any, steps: int = 1, *, temperature: float = 1.0, clamp: Any = None, means: bool = False
    ) -> Tensor:
        """Runs a chain from each sample. Visible units stay as they are where the mask `clamp` is true."""
        v = self.placed(v)
        return shaped_like(v, self._continued(v, steps, temperature, clamp, means))

    @no_grad()
    def inpaint(
        self, v: Any, known: Any, steps: int = 1000, *, temperature: float = 1.0, means: bool = False
    ) -> Tensor:
        """Draws the units where the mask `known` is false, given the others. They may be NaN in `v`."""
        v = self.placed(v)
        given = self.coding.columns(v)
        mask = self._column_mask(known, len(given))
        noise = self.coding.means(self.visible_part(self.noise(len(given))[0])).flatten(1)
        start = _core.where(mask, given, noise)
        return shaped_like(v, self._continued(start, steps, temperature, known, means))

    @no_grad()
    def temper(self, n: int, rounds: int = 1000, temperatures: int | Sequence[float] = 10) -> Tensor:
        """Like `sample`, but by parallel tempering, which crosses between modes that trap a plain chain."""
        self.check_parameters()
        betas = self.ladder(temperatures)
        start = self.ladders(positive("n", n), len(betas))
        states, _ = self.machine().temper(start, betas, positive("rounds", rounds), base=self.base_biases())
        return self.coding.values(self.visible_part(states[0][:, 0]))

    @no_grad()
    def sweep(
        self,
        states: States,
        steps: int = 1,
        *,
        temperature: float = 1.0,
        clamp: Sequence[Tensor | bool | None] | None = None,
    ) -> list[Tensor]:
        """Gibbs sampling on the states of all layers, as `noise` and `encode` give them.

        `clamp` has None, True or a mask for each layer, so it can hold hidden units too.
        """
        self.check_parameters()
        return self.machine().sample(list(states), steps, beta=_beta(temperature), clamp=clamp)[0]

    def ladder(self, temperatures: int | Sequence[float]) -> Tensor:
        """Inverse temperatures from 1 down: evenly spaced to 0, or those of the given temperatures."""
        if not hasattr(temperatures, "__len__"):
            rungs = at_least("temperatures", temperatures, 2)
            return self.offset_0.new_tensor([1 - i / (rungs - 1) for i in range(rungs)])
        given = as_tensor(temperatures).tolist()
        if len(given) < 2 or given[0] != 1 or given != sorted(set(given)):
            raise ValueError(f"temperatures must be two or more that rise from 1, but got {given}")
        return self.offset_0.new_tensor([1 / temperature for temperature in given])

    def _continued(self, v: Tensor, steps: int, temperature: float, clamp: Any, means: bool) -> Tensor:
        x = self.encode(v)
        mask = None if clamp is None else self._column_mask(clamp, len(x))
        result = self._run(self.start_at(x), steps, temperature, mask, means)
        if mask is not None and self.coding.standardises:  # The way to states and back would round them.
            result = _core.where(mask, self.coding.columns(v), result)
        return result

    def _run(self, start: States, steps: int, temperature: float, mask: Tensor | None, means: bool) -> Tensor:
        clamp = None if mask is None else self.clamping(mask)
        results = self.machine().sample(
            list(start), positive("steps", steps), beta=_beta(temperature), clamp=clamp
        )
        visible = self.visible_part(results[means][0])
        return self.coding.means(visible) if means else self.coding.values(visible)

    def _column_mask(self, mask: Any, rows: int) -> Tensor:
        """A mask over the units of one sample or of each, as one over the columns."""
        given, (units, size) = as_tensor(mask).to(self.offset_0.device) != 0, self.coding.layer
        if given.numel() not in (size, rows * size):
            raise ValueError(
                f"a mask needs {size} entries, or as many for each of {rows} samples, "
                f"but has shape {given.shape}"
            )
        columns = given.reshape(-1, size, 1).expand(rows, size, units.categories)
        return columns.flatten(1)

    # Likelihood

    def free_energy(self, v: Any) -> Tensor:
        """F(v) for each sample, where p(v) = exp(-F(v)) / Z. It has gradients."""
        return self.coding.log_volume() - self._exact_scorer()(self.encode(v))

    @no_grad()
    def pseudo_likelihood(self, v: Any, sites: int = 32) -> Tensor:
        """The sum over visible units of log p(unit | all others), for each sample.

        With more units than `sites`, this is an unbiased estimate from that many random ones.
        """
        units, size = self.coding.layer
        if not units.discrete:
            raise ValueError(f"pseudo-likelihood needs discrete visible units, but these are {units.name}")
        x, score, sites = self.encode(v), self._exact_scorer(), min(positive("sites", sites), size)
        unit_of_column = _core.arange(x.shape[1], device=x.device) // units.categories
        first = _core.randint(size, (len(x), 1), device=x.device)
        own, total = score(x), x.new_zeros(len(x))
        for i in range(sites):
            chosen = unit_of_column == (first + i * (size // sites)) % size
            fillings = (units.from_digits(x.new_full((size,), digit)) for digit in range(int(units.values)))
            rivals = [score(_core.where(chosen, filling, x)) for filling in fillings]
            total = total + (own - _core.stack(rivals).logsumexp(0))
            _core.evaluate()
        return total * (size / sites)

    @no_grad()
    def log_partition(
        self,
        method: str = "auto",
        *,
        data: Any = None,
        chains: int = 100,
        steps: int | Sequence[float] = 10_000,
    ) -> Estimate:
        """log Z by "exact", "ais" or "reverse_ais". "auto" is exact where that takes a few seconds.

        `steps` is a number of even steps, or the inverse temperatures from 0 to 1. `data` fits the base model
        that annealing starts from, and gives reverse AIS its start.
        """
        if method not in _METHODS:
            raise ValueError(f"method must be one of {_METHODS}, but got {method!r}")
        self.check_parameters()
        is_quick = partition.is_gaussian(self) or Enumeration(self, visible_given=False).is_quick()
        if method == "exact" or (method == "auto" and is_quick):
            return partition.exact(self)
        x = None if data is None else self._some_states(data)
        chains = at_least("chains", chains, 2)
        return partition.annealed(self, x, self._betas(steps), chains, reverse=method == "reverse_ais")

    @no_grad()
    def log_likelihood(self, data: Any, method: str | Estimate = "auto", **annealing: Any) -> Estimate:
        """The mean of log p(v). `method` and the rest go to `log_partition`, or `method` is its result."""
        return self._normalised(self._exact_scorer(), data, method, annealing)

    @no_grad()
    def variational_bound(
        self, data: Any, method: str | Estimate = "auto", *, sweeps: int = MEAN_FIELD_SWEEPS, **annealing: Any
    ) -> Estimate:
        """The mean-field lower bound on `log_likelihood`, which needs no sum over the hidden states."""
        sweeps = positive("sweeps", sweeps)
        return self._normalised(lambda x: self._bound(x, sweeps), data, method, annealing)

    def _exact_scorer(self) -> Callable[[Tensor], Tensor]:
        """The function from visible states to their unnormalised log-probabilities."""
        enumeration = Enumeration(self, visible_given=True)
        enumeration.require_fit("the free energy", "use variational_bound")
        return lambda x: enumeration.log_sum(x).to(x.dtype)

    def _bound(self, x: Tensor, sweeps: int) -> Tensor:
        """Takes the even layers' hidden units as independent, and sums out the odd layers."""
        fields, entropy = self.fields(self.infer(x, sweeps)), x.new_zeros(len(x))
        states: list[Tensor | None] = [None] * len(fields)
        for i in range(0, len(fields), 2):
            units, given = self.layers[i].units, x if i == 0 else x[:, :0]
            field, states[i] = fields[i][:, given.shape[1] :], given
            if field.shape[1]:
                mean = units.mean(field)
                entropy = (
                    entropy + units.log_partition(field) - (field * mean).sum(1) + units.own_energy(mean)
                )
                states[i] = _core.cat([given, mean], 1)
        return self.log_marginal(states) + entropy

    def _normalised(
        self, score: Callable[[Tensor], Tensor], data: Any, method: str | Estimate, annealing: dict[str, Any]
    ) -> Estimate:
        v = self.placed(data)
        x = self._some_states(v)
        if isinstance(method, Estimate) and annealing:
            raise TypeError(f"log Z is given, so {', '.join(annealing)} would have no effect")
        log_z = method if isinstance(method, Estimate) else self.log_partition(method, data=v, **annealing)
        mean = sum(score(rows).double().sum().item() for rows in x.split(2048)) / len(x)
        return log_z._replace(value=mean - float(self.coding.log_volume()) - log_z.value)

    def _some_states(self, data: Any) -> Tensor:
        if len(x := self.encode(data)) == 0:
            raise ValueError("there are no samples")
        return x

    def _betas(self, steps: int | Sequence[float]) -> Tensor:
        if not hasattr(steps, "__len__"):
            return self.placed(_core.linspace(0, 1, positive("steps", steps) + 1, dtype=_core.float64))
        betas = self.placed(steps)
        if betas.ndim != 1 or len(betas) < 2 or betas[0] != 0 or betas[-1] != 1 or not (betas >= 0).all():
            raise ValueError("steps must be a number, or inverse temperatures that lead from 0 to 1")
        return betas


def _beta(temperature: float) -> float | None:
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be above 0 and finite, but got {temperature}")
    return None if temperature == 1 else 1 / temperature
