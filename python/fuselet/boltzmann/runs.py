"""Builds the model that a trainer has described in its run's folder."""

from __future__ import annotations

from typing import Any

from fuselet import nn
from fuselet.boltzmann import DBM, DBN, RBM, BoltzmannMachine

_MODELS = {model.__name__: model for model in (BoltzmannMachine, RBM, DBM, DBN)}


def rebuild(description: dict[str, Any]) -> nn.Module:
    return _MODELS[description["model"]](**description["arguments"])
