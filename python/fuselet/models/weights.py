"""torchvision's names for its ImageNet weights, which timm has copied to Hugging Face as safetensors."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING

from fuselet.models.pretrained import IMAGENET_MEAN, IMAGENET_STD, Source

if TYPE_CHECKING:
    from fuselet.data.transforms import Compose


class Weights(Enum):
    """A value is the repository, and the shorter side that an image has before its centre is cut out."""

    def transforms(self) -> Compose:
        """What turns a picture into the input that these weights were scored on."""
        from fuselet.data import transforms as T

        framing = [T.Resize(self.value[1]), T.CenterCrop(224)]
        return T.Compose([*framing, T.ToTensor(), T.Normalize(IMAGENET_MEAN, IMAGENET_STD)])

    @classmethod
    def source(cls, weights: Weights | str | None, pretrained: Source | bool) -> Source:
        """What to load. As in torchvision, `pretrained=True` means the first version."""
        if weights is None:
            return cls.source("IMAGENET1K_V1", None) if pretrained is True else pretrained
        if pretrained:
            raise ValueError("give either weights or pretrained, but not both")
        chosen = cls.__members__.get(weights) if isinstance(weights, str) else weights
        if not isinstance(chosen, cls):
            raise ValueError(f"weights must be one of {cls.__name__}'s {[*cls.__members__]}, got {weights!r}")
        return str(chosen.value[0])


class ResNet18_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "timm/resnet18.tv_in1k", 256


class ResNet34_Weights(Weights):
    IMAGENET1K_V1 = DEFAULT = "timm/resnet34.tv_in1k", 256


class ResNet50_Weights(Weights):
    IMAGENET1K_V1 = "timm/resnet50.tv_in1k", 256
    IMAGENET1K_V2 = DEFAULT = "timm/resnet50.tv2_in1k", 232
