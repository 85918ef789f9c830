"""Reads the folder of a run, to predict or sample. Nothing in it can name code to import or to run."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fuselet import _core, data
from fuselet._random import keeping_stream
from fuselet.data.prediction import checked_preprocessing
from fuselet.nn import Module
from fuselet.serialization import load
from fuselet.train.checkpoint import VERSION_KEY
from fuselet.train.folder import MODEL, RUN, RUN_VERSION
from fuselet.train.supervised import Trainer

# For each kind of run, the module whose `rebuild(description)` makes its untrained model.
_BUILDERS = {
    "gan": "fuselet.gan.description",
    "boltzmann": "fuselet.boltzmann.runs",
    "classifier": "fuselet.train.architecture",
    "regressor": "fuselet.train.architecture",
}


class Run:
    """`description` is what the trainer's `describe` gave, and `notes` what `fit` was given."""

    def __init__(
        self, path: Path, description: dict[str, Any], notes: dict[str, Any], weights_file: Path
    ) -> None:
        self.path, self.description, self.notes = path, description, notes
        self.kind: str = description["kind"]
        self._weights_file = weights_file

    @property
    def weights(self) -> dict[str, Any]:
        """The model's `state_dict`."""
        state: dict[str, Any] = load(self._weights_file)
        return state["parts"]["model"] if VERSION_KEY in state else state

    def model(self, device: _core.device | str = "cpu") -> Any:
        """The trained model, in evaluation mode."""
        if self.kind not in _BUILDERS:
            raise ValueError(
                f"{self.path} holds a model of kind '{self.kind}', which only its own code can build: "
                f"make the model, and call load_state_dict(run.weights)"
            )
        # The initial weights draw from the random stream.
        with _blaming(f"{self.path / RUN} does not describe a model"), keeping_stream():
            model: Module = importlib.import_module(_BUILDERS[self.kind]).rebuild(self.description)
        with _blaming(f"{self._weights_file} does not hold the model that {RUN} describes"):
            model.load_state_dict(self.weights)
        return model.to(device).eval()

    def inputs(self, files: Any) -> Any:
        """A data set of files, or of the images in folders, prepared as the training data was."""
        if not self.description.get("preprocessing"):
            raise ValueError(f"the run in {self.path}, of kind '{self.kind}', does not say how to read files")
        return data.load_like(files, self._preprocessing)

    def predict(self, inputs: Any, batch_size: int = 64, device: _core.device | str = "cpu") -> _core.Tensor:
        """The model's outputs for a file or folder, a list of them, or whatever a trainer takes.

        They are prepared as the training data was, unless they are a data set that prepares itself.
        """
        model = self.model(device)
        first = inputs[0] if isinstance(inputs, list) and inputs else inputs
        if isinstance(first, str | os.PathLike):
            inputs = self.inputs(inputs)
        elif self.description.get("preprocessing"):
            inputs = data.prepare_like(inputs, self._preprocessing, next(model.parameters()).dtype)
        with _blaming(f"the model of {self.path / RUN} cannot take these inputs"):
            return Trainer(model).predict(inputs, batch_size)

    @property
    def _preprocessing(self) -> dict[str, Any]:
        with _blaming(f"{self.path / RUN} does not say how to prepare inputs"):
            return checked_preprocessing(self.description["preprocessing"])


@contextmanager
def _blaming(cause: str) -> Iterator[None]:
    """Anyone may have edited a run's files, so their contents can be of any type."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        said = error if isinstance(error, RuntimeError | ValueError) else repr(error)
        raise ValueError(f"{cause}: {said}") from error


def load_run(path: str | os.PathLike[str]) -> Run:
    """`path` is a run's folder, or one of the safetensors files in it, whose weights then stand in."""
    path = Path(path).expanduser()
    folder, weights_file = (path.parent, path) if path.is_file() else (path, path / MODEL)
    if not (folder / RUN).is_file():
        raise FileNotFoundError(f"{folder} is not the folder of a run: it has no {RUN}")
    try:
        summary = json.loads((folder / RUN).read_bytes())
    except (RecursionError, ValueError) as error:
        raise ValueError(f"{folder / RUN} is damaged: {error}") from error
    match summary:
        case {"version": version} if version != RUN_VERSION:
            raise ValueError(f"{folder / RUN} has version {version}, and this Fuselet reads {RUN_VERSION}")
        case {"version": _, "description": {"kind": str()} as description, "notes": dict(notes)}:
            return Run(folder, description, notes, weights_file)
    raise ValueError(f"{folder / RUN} is damaged: it lacks a version, a description or notes")
