"""What all trainers have in common: `fit`, and the methods through which its loop drives a subclass."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, NamedTuple

from fuselet import _core, distributed
from fuselet._core import Tensor
from fuselet._counts import require_counts
from fuselet._random import keeping_stream
from fuselet.data import Batches, DataLoader, as_dataset, classes_of, splits
from fuselet.data.dataset import columns_of
from fuselet.data.streams import Stream, with_epochs
from fuselet.nn import Module
from fuselet.nn._modes import evaluating
from fuselet.optim import Optimizer
from fuselet.train.best import Best
from fuselet.train.callbacks import Callback
from fuselet.train.folder import RunFolder
from fuselet.train.history import History, rises
from fuselet.train.length import Length
from fuselet.train.loop import Loop
from fuselet.train.output import Output
from fuselet.train.schedules import Schedule, Schedules
from fuselet.train.state import RunState

Scalars = Mapping[str, Tensor | float]


class Batch(NamedTuple):
    """What `BaseTrainer.unpack` gives. `weight` has a number for each sample."""

    input: Tensor
    target: Tensor | None = None
    weight: Tensor | None = None


class BaseTrainer:
    """A subclass defines `step`, and may override the methods that follow it.

    `parts` are further objects with a `state_dict`, which checkpoints then hold. `schedule` is "one_cycle",
    "cosine", "linear", a function from the run's progress (0 to 1) to a factor on every learning rate, or
    one or more of `lr_scheduler`'s objects. Those advance every epoch, or the two cycles every
    update, unless `schedule_every` says otherwise.
    """

    default_epochs: int = 10  # `prepare` may choose one that suits the data.
    default_batch_size: ClassVar[int] = 64

    def __init__(
        self,
        model: Module,
        optimizers: Iterable[Optimizer],
        schedule: Schedule = None,
        schedule_every: Literal["update", "epoch"] | None = None,
        **parts: Any,
    ) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"a trainer needs an nn.Module, but got {type(model).__name__}")
        self.model = model
        self.optimizers = list(optimizers)
        for optimizer in self.optimizers:
            if not isinstance(optimizer, Optimizer):
                raise TypeError(f"a trainer needs an Optimizer, but got {type(optimizer).__name__}")
        self.schedules = Schedules(self.optimizers, schedule, schedule_every)
        numbered = {f"optimizer_{i}": optimizer for i, optimizer in enumerate(self.optimizers)}
        self.parts: dict[str, Any] = {"model": model, **numbered, "schedules": self.schedules, **parts}
        self.updates = 0  # Of all calls of `fit`. The rest describe the latest.
        self.epoch = 0
        self.progress = 0.0
        self.most_updates = float("inf")  # It stays so where only `seconds` ends the run.
        self.history = History()
        self.fitting = self.stopping = False
        self.dataset: Any = None  # The training set, during `fit`.
        self.sample_weight: Any = None  # Likewise the array of its weights, if it was given one.
        self._classes: list[str] | None = None
        self._columns: list[str] | None = None
        self._reference = next(model.parameters(), _core.zeros(()))

    def step(self, batch: Any) -> Scalars:
        """Makes one update. Returns what to average over the epoch, such as the loss, without reading it."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def prepare(self, dataset: Any) -> None:
        """Sees the whole training set at the start of `fit`, before any checkpoint is loaded."""

    def start_epoch(self) -> None:
        """Comes before an epoch's first step."""

    def epoch_scores(self) -> dict[str, Any]:
        """What else to record about the epoch's steps."""
        return {}

    def evaluate(self, data: Any, batch_size: int | None = None) -> dict[str, Any]:
        """Scores the model on `data`."""
        raise NotImplementedError(f"{type(self).__name__} cannot validate: it does not define evaluate()")

    def validate(self, data: Any, batch_size: int | None) -> dict[str, Any]:
        """`evaluate` within `fit`, where all ranks call it together and so may divide the work."""
        return self.evaluate(data, batch_size=batch_size)

    def higher_is_better(self, name: str) -> bool:
        """Which way the score `name` improves."""
        return rises(name)

    def pictures(self) -> dict[str, Tensor]:
        """Images (C, H, W) in [0, 1], for the run's folder after each epoch."""
        return {}

    def local_state(self) -> dict[str, Any]:
        """What else a checkpoint must hold, such as persistent chains. Each rank keeps its own."""
        return {}

    def load_local_state(self, state: dict[str, Any]) -> None:
        """Takes back what `local_state` gave, with its tensors on the CPU."""

    def describe(self) -> dict[str, Any]:
        """The JSON from which `Run.model` rebuilds the model. Its "kind" says how."""
        return {"kind": "custom"}

    def fit(
        self,
        data: Any,
        epochs: int | None = None,
        *,
        updates: int | None = None,
        seconds: float | None = None,
        batch_size: int | Literal["full"] | None = None,
        shuffle: bool | None = None,
        drop_last: bool | None = None,
        sample_weight: Any = None,
        augment: Callable[[Tensor], Tensor] | None = None,
        validation: Any = None,
        validate_every: int = 1,
        monitor: str | None = None,
        mode: Literal["min", "max"] | None = None,
        patience: int | None = None,
        min_delta: float = 0.0,
        restore_best: bool | None = None,
        callbacks: Iterable[Callback | Callable[[Any, dict[str, Any]], object]] = (),
        out: str | os.PathLike[str] | None = None,
        resume: bool | str | os.PathLike[str] = False,
        overwrite: bool = False,
        keep_every: int | None = None,
        notes: Mapping[str, Any] | None = None,
        tensorboard: bool = False,
        progress: bool = True,
    ) -> History:
        """Trains on arrays, a data set or a `DataLoader` until `epochs`, `updates` or `seconds` run out.

        `augment` transforms each batch of inputs. `validation` is scored every `validate_every` epochs.
        Training stops once `monitor` (by default the first validation score) has not improved by more than
        `min_delta` for `patience` epochs, and the model then gets its best weights back.

        The folder `out` gets checkpoints, weights, the history and `notes` (any JSON). An earlier run there
        is an error without `resume` or `overwrite`. `resume` may also name a checkpoint, such as one of those
        that are kept every `keep_every` epochs.
        """
        if hasattr(epochs, "__len__"):
            raise TypeError("fit takes inputs and targets as one tuple: fit((x, y))")
        require_counts(validate_every=validate_every, keep_every=keep_every)
        for name, wanted in (
            ("resume", resume is True),
            ("keep_every", keep_every),
            ("tensorboard", tensorboard),
        ):
            if wanted and out is None:
                raise ValueError(f"{name} needs a folder for the run: give out=")
        if augment is not None:
            _refuse_normalising(augment)
        options = {"shuffle": shuffle, "drop_last": drop_last, "transform": augment, "weights": sample_weight}
        data = with_epochs(data, open_ended=epochs is None and (updates, seconds) != (None, None))
        batches, callbacks = self._training_batches(data, batch_size, options), list(callbacks)
        best = Best(monitor, mode, patience, min_delta, restore_best)
        state = RunState(self, batches, Length(epochs, updates, seconds), best, callbacks)
        if validation is not None:
            validation = self._as_held_out(validation)
            if not len(_dataset_in(validation)):
                raise ValueError("the validation data has no samples")
        loop = Loop(state, validation, validate_every, callbacks)
        output = Output(None if out is None else RunFolder(out, notes), progress, tensorboard)
        with output.opened(resume, overwrite) as saved:
            loop.run(saved, output, keep_every)
        return self.history

    def stop(self) -> None:
        """Ends `fit` after the present step. For callbacks."""
        self.stopping = True

    @property
    def device(self) -> _core.device:
        """Where the model is."""
        return self._reference.device

    def unpack(self, batch: Any) -> Batch:
        """Takes x, (x, y) or (x, y, weight), to tensors on the model's device and of its float type."""
        if not isinstance(batch, (list, tuple)):
            return Batch(self._placed(batch))
        if not 1 <= len(batch) <= 3:
            raise ValueError(f"a batch is x, (x, y) or (x, y, weight), but this has {len(batch)} parts")
        parts: list[Any] = [None if part is None else self._placed(part) for part in batch]
        return Batch(*parts)

    def descend(self, optimizer: Optimizer, loss: Tensor) -> None:
        """Updates the optimizer's parameters along the gradient of `loss`, averaged over the ranks."""
        self.differentiate(optimizer, loss)
        optimizer.step()

    def differentiate(self, optimizer: Optimizer, loss: Tensor) -> list[Tensor]:
        """Sets `.grad` of the optimizer's parameters, which it returns, and of no others."""
        parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        optimizer.zero_grad()
        loss.backward(inputs=parameters)
        distributed.average_gradients(parameters)
        return parameters

    def batches(self, data: Any, batch_size: int | None = None, *, shard: bool = False) -> Iterator[Any]:
        """One pass over `data` in order. With `shard`, each rank gets its own part of it."""
        data = self._as_held_out(data)
        place = self._place() if shard else {"device": self.device}
        if isinstance(data, DataLoader):
            return Batches.like(data, shuffle=False, drop_last=False, **place).epoch(0)
        return Batches(data, batch_size or self.default_batch_size, **place).epoch(0)

    def modules(self) -> list[Module]:
        """The model, and any other modules that checkpoints hold."""
        return [part for part in self.parts.values() if isinstance(part, Module)]

    @contextmanager
    def observing(self) -> Iterator[None]:
        """Evaluation mode, after which modes and the random stream are as they were."""
        with keeping_stream(), evaluating(*self.modules()):
            yield

    def _placed(self, part: Any) -> Tensor:
        tensor = part if isinstance(part, Tensor) else _as_tensor(part)
        dtype = tensor.dtype
        return tensor.to(self._reference.device, self._reference.dtype if dtype.is_floating_point else dtype)

    def _place(self) -> dict[str, Any]:
        return {"rank": distributed.rank(), "world_size": distributed.world_size(), "device": self.device}

    def _training_batches(self, data: Any, batch_size: Any, options: dict[str, Any]) -> Batches:
        self._classes = self._columns = None
        data = self._as_data(data)
        dataset, generator = (data.dataset, data.generator) if isinstance(data, DataLoader) else (data, None)
        self._classes, self._columns = classes_of(dataset), columns_of(dataset)
        options = {name: value for name, value in options.items() if value is not None}
        options |= self._place()
        if batch_size is None:
            batch_size = data.batch_size if isinstance(data, DataLoader) else self.default_batch_size
        if batch_size != "full":
            require_counts(batch_size=batch_size)
        options["batch_size"] = None if batch_size == "full" else batch_size
        options["min_size"] = 2  # Batch norm cannot train on one sample.
        options["seed"] = distributed.broadcast(int(_core.randint(1 << 31, (), generator=generator)))
        if isinstance(data, DataLoader):
            return Batches.like(data, **options)
        options.setdefault("shuffle", batch_size != "full" and not isinstance(data, Stream))
        return Batches(data, **options)

    def _as_held_out(self, data: Any) -> Any:
        """A path stands for its training split, which must not be scored by mistake."""
        if isinstance(data, str | os.PathLike) and len(found := splits(data)) > 1:
            raise ValueError(f"{data} has the splits {found}: choose one with fl.data.load(path, split)")
        return self._as_data(with_epochs(data))

    def _as_data(self, data: Any) -> Any:
        """Names of classes get the numbers that they had in training, and columns their places."""
        if not isinstance(data, DataLoader):
            dtype = _core.float64 if self._reference.dtype == _core.float64 else _core.float32
            data = as_dataset(data, classes=self._classes, columns=self._columns, dtype=dtype)
        theirs = classes_of(_dataset_in(data))
        for label, (ours, other) in enumerate(zip(self._classes or (), theirs or (), strict=False)):
            if ours != other:
                raise ValueError(
                    f"label {label} is '{ours}' in training, but '{other}' here: load it with classes="
                )
        return data


def _dataset_in(data: Any) -> Any:
    return data.dataset if isinstance(data, DataLoader) else data


def _as_tensor(part: Any) -> Tensor:
    if isinstance(part, Mapping):
        raise TypeError(f"a batch is x, (x, y) or (x, y, weight), but this has the keys {list(part)}")
    return _core.as_tensor(part)


def _refuse_normalising(augment: Any) -> None:
    from fuselet.data.transforms import Normalize, base

    if any(isinstance(stage, Normalize) for stage in base.stages(augment)):
        raise ValueError(
            "validation and prediction would miss a Normalize in augment: give it to the data set"
        )
