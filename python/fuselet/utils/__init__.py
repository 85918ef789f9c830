"""Holds `fuselet.utils.data`, which is PyTorch's path for `fuselet.data`."""

from fuselet.utils import data

__all__ = ["data"]
