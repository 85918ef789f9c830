"""torchvision's everyday transforms. On a batch they are lazy ops, which run inside the step's plan."""

from fuselet._signatures import name_wrong_types
from fuselet.data.transforms import functional
from fuselet.data.transforms.base import Compose, InterpolationMode, Lambda, RandomApply, RandomChoice
from fuselet.data.transforms.colour import ColorJitter, Grayscale, RandomGrayscale
from fuselet.data.transforms.conversion import (
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPILImage,
    ToTensor,
)
from fuselet.data.transforms.corruption import Cutout, GaussianBlur, GaussianNoise, RandomErasing
from fuselet.data.transforms.geometry import (
    RandomAffine,
    RandomHorizontalFlip,
    RandomRotation,
    RandomVerticalFlip,
)
from fuselet.data.transforms.sizing import CenterCrop, Pad, RandomCrop, RandomResizedCrop, Resize

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "Cutout",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "InterpolationMode",
    "Lambda",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToPILImage",
    "ToTensor",
    "functional",
]

from fuselet.data.transforms import v2 as v2

name_wrong_types(globals())
