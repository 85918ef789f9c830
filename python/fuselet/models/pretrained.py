"""Published weights, from a safetensors file or from Hugging Face."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Literal

from fuselet import nn
from fuselet._core import Tensor
from fuselet._extras import needs_extra
from fuselet.serialization import load

Source = str | os.PathLike[str] | Literal[False] | None

# Of each colour channel. Published weights expect images that are standardised by these.
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_HUB_FILE = "model.safetensors"
_IMAGENET_CLASSES = 1000


def load_pretrained(net: nn.Module, source: Source, *heads: str, unused: tuple[str, ...] = ()) -> None:
    """Loads the weights that `source` names, if any: a file, a folder or a Hugging Face repository.

    `heads` name the layers that score the classes. If the weights are for another number of classes, these
    keep their fresh values, ready for fine-tuning. Keys that start with one of `unused` are left out.
    """
    if source is None or source is False:
        return
    weights = load(_weights_file(source))
    if not isinstance(weights, dict):
        raise ValueError(f"{source} holds a {type(weights).__name__}, not a state_dict")
    weights = {key: value for key, value in weights.items() if not str(key).startswith(unused)}
    for head in heads:
        fresh = net.get_submodule(head).state_dict(prefix=f"{head}.")
        ours, theirs = fresh[f"{head}.weight"], weights.get(f"{head}.weight")
        if isinstance(theirs, Tensor) and theirs.shape != ours.shape and theirs.shape[1:] == ours.shape[1:]:
            weights |= fresh
            # Whoever replaces ImageNet's classes means to. Otherwise `num_classes` may have been forgotten.
            if len(theirs) != _IMAGENET_CLASSES:
                problem = (
                    f"{source} has {len(theirs)} classes, not {len(ours)}, so '{head}' is left untrained"
                )
                warnings.warn(problem, stacklevel=3)
    try:
        net.load_state_dict(weights)
    except RuntimeError as error:
        raise RuntimeError(f"the weights of {source} do not fit this architecture. {error}") from None


def _weights_file(source: str | os.PathLike[str]) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"pretrained must be a safetensors file or a name such as 'timm/resnet18.a1_in1k', not {source!r}"
        )
    path = Path(source).expanduser()
    if path.is_dir():
        return path / _HUB_FILE
    if path.exists() or not _is_hub_name(source):
        return path
    with needs_extra("hub", f"downloading {source}"):
        from huggingface_hub import hf_hub_download
    return Path(hf_hub_download(str(source), _HUB_FILE))


def _is_hub_name(source: str | os.PathLike[str]) -> bool:
    """A mistyped path should be reported as missing, and not be sent to a server."""
    if not isinstance(source, str) or source.lower().endswith((".safetensors", ".pt", ".pth", ".bin")):
        return False
    return source.count("/") == 1 and source[0].isalnum()
