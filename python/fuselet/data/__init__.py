"""Data sets, their readers, augmentation and the loader."""

import importlib as _importlib
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

from fuselet._signatures import name_wrong_types
from fuselet.data.arrays import as_dataset
from fuselet.data.batches import Batches
from fuselet.data.collate import default_collate
from fuselet.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    classes_of,
    random_split,
)
from fuselet.data.downloads import download
from fuselet.data.formats.idx import read_idx
from fuselet.data.grid import make_grid, save_image
from fuselet.data.loader import DataLoader
from fuselet.data.loading import load, splits
from fuselet.data.moments import channel_statistics
from fuselet.data.prediction import load_like, prepare_like, preprocessing
from fuselet.data.samplers import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from fuselet.data.stored import ArrayDataset, ImageDataset, StreamedDataset
from fuselet.data.workers import get_worker_info

if _TYPE_CHECKING:
    from fuselet.data import datasets as datasets, transforms as transforms

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "Batches",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "ImageDataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StreamedDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "as_dataset",
    "channel_statistics",
    "classes_of",
    "default_collate",
    "download",
    "get_worker_info",
    "load",
    "load_like",
    "make_grid",
    "prepare_like",
    "preprocessing",
    "random_split",
    "read_idx",
    "save_image",
    "splits",
]


def __getattr__(name: str) -> _ModuleType:
    """These two need NumPy and Pillow, so they are imported when first used."""
    if name not in ("datasets", "transforms"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")


name_wrong_types(globals())
