"""What Fuselet has of torchvision, under its paths: `import fuselet.vision as torchvision`."""

from fuselet import models
from fuselet._submodules import add_submodules
from fuselet.data import datasets, grid as utils, transforms

__all__ = ["datasets", "models", "transforms", "utils"]

add_submodules(__name__, datasets=datasets, models=models, transforms=transforms, utils=utils)
