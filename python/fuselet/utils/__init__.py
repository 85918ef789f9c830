"""Makes `fuselet.data` importable under PyTorch's name for it, `fuselet.utils.data`."""

import sys

from fuselet import data

__all__ = ["data"]

sys.modules[f"{__name__}.data"] = data
