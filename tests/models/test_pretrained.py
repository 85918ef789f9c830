import sys

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.datasets import load_sample_image
from torch.nn import functional as F

import fuselet as fl
from fuselet import models

NAME = "timm/resnet18.a1_in1k"


def resnet18_logits(weights, x):
    """The architecture once more, in PyTorch's functions."""

    def conv_norm(x, conv, norm, stride=1):
        filters = weights[f"{conv}.weight"]
        statistics = (weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, filters, None, stride, filters.shape[-1] // 2), *statistics)

    x = F.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{position}" for stage in (1, 2, 3, 4) for position in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        shortcut = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = conv_norm(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        x = (conv_norm(x, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


@pytest.fixture(scope="module")
def published():
    try:
        return safetensors.torch.load_file(huggingface_hub.hf_hub_download(NAME, "model.safetensors"))
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"{NAME} cannot be downloaded: {error}")


@pytest.mark.large
def test_published_weights_give_pytorchs_logits(published, device):
    photos = np.stack([load_sample_image(name)[100:324, 100:324] for name in ("china.jpg", "flower.jpg")])
    x = ((photos / 255 - 0.45) / 0.225).astype(np.float32).transpose(0, 3, 1, 2)
    with fl.no_grad():
        logits = models.resnet18(pretrained=NAME).to(device).eval()(fl.tensor(x, device=device))
    np.testing.assert_allclose(logits.numpy(), resnet18_logits(published, torch.tensor(x)), atol=1e-3)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The state of a ResNet-20 in runs/model.safetensors. Hugging Face is out of reach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    (tmp_path / "runs").mkdir()
    state = models.resnet20().state_dict()
    fl.save(state, "runs/model.safetensors")
    return state


def differing(net, state):
    return [key for key, value in net.state_dict().items() if not value.equal(state[key])]


def test_a_file_or_its_folder(saved, tmp_path):
    for source in "runs/model.safetensors", "runs", tmp_path / "runs" / "model.safetensors":
        assert differing(models.resnet20(pretrained=source), saved) == []


def test_other_classes_get_a_fresh_head(saved):
    with pytest.warns(UserWarning, match="10 classes, not 3, so 'fc' is left untrained"):
        net = models.resnet20(num_classes=3, pretrained="runs")
    assert differing(net, saved) == ["fc.weight", "fc.bias"]


def test_googlenet_leaves_out_auxiliary_heads_that_it_lacks(tmp_path):
    state = models.googlenet(num_classes=2, aux_logits=True).state_dict()
    fl.save(state, tmp_path / "weights")
    assert differing(models.googlenet(num_classes=2, pretrained=tmp_path / "weights"), state) == []


def test_mistakes_are_named(saved):
    for missing in "runs/modle.safetensors", "./weights", "weights", "a/b/c":
        with pytest.raises(FileNotFoundError, match=missing.removeprefix("./")):
            models.resnet20(pretrained=missing)
    with pytest.raises(RuntimeError, match=r"(?s)runs do not fit.*size mismatch for conv1.weight"):
        models.resnet20(in_channels=1, pretrained="runs")
    with pytest.raises(TypeError, match=NAME):
        models.resnet20(pretrained=True)
    with pytest.raises(ImportError, match=r"fuselet\[hub\]"):
        models.resnet20(pretrained=NAME)


def test_false_means_fresh_weights_as_in_torchvision():
    assert models.lenet5(pretrained=False)(fl.zeros(1, 1, 28, 28)).shape == (1, 10)
