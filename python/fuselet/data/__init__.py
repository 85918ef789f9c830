"""Data sets, their readers and the loader."""

from fuselet.data.collate import default_collate
from fuselet.data.dataset import Dataset, ImageDataset, TensorDataset
from fuselet.data.idx import load, read_idx
from fuselet.data.loader import DataLoader

__all__ = ["DataLoader", "Dataset", "ImageDataset", "TensorDataset", "default_collate", "load", "read_idx"]
