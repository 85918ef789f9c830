"""The same transforms under the path of torchvision's second version. Each takes one image or one batch."""

from fuselet.data.transforms import *  # noqa: F403
