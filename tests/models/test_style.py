import numpy as np
import pytest

import fuselet as fl
from fuselet import nn
from fuselet.models import gram_matrix, layer_outputs, style_transfer


def extractor():
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.Conv2d(6, 4, 3))


def test_inner_outputs_survive_in_place_layers_and_later_layers_never_run():
    net, x = extractor().eval(), fl.randn(1, 3, 6, 6)
    fl.evaluate()
    (normalized,) = layer_outputs(net, ["1"], x)
    assert normalized.min() < 0
    assert "6>4" not in fl.describe_last_plan()
    assert not any(module._hooks for module in net.modules())


def test_the_gram_matrix(device):
    maps = np.random.default_rng(0).normal(size=(2, 3, 4, 5))
    expected = np.einsum("nchw,ndhw->ncd", maps, maps) / 20
    np.testing.assert_allclose(gram_matrix(fl.tensor(maps, device=device)).numpy(), expected)


@pytest.mark.large
def test_the_image_takes_on_the_style_and_the_extractor_stays_as_it_was(device):
    net = extractor().to(device)
    content, style = fl.randn(3, 12, 16, device=device), 2 * fl.randn(3, 20, 10, device=device) + 1
    given, seen = content.clone(), []
    with fl.no_grad():
        result = style_transfer(
            net,
            content,
            style,
            ["3"],
            ["0", "2"],
            steps=25,
            smoothness=0.01,
            callback=lambda *a: seen.append(a),
        )
    assert (result.shape, result.requires_grad) == (content.shape, False)
    assert content.equal(given) and seen[0][0].equal(given)
    assert len(seen) <= 27 and seen[-1][1] < seen[0][1] / 3
    assert net.training and net[1].num_batches_tracked == 0
    assert all(parameter.grad is None and parameter.requires_grad for parameter in net.parameters())
    first, last, target = (gram_matrix(net[0](image[None])) for image in (content, result, style))
    assert (last - target).norm() < (first - target).norm() / 4


def test_an_image_in_its_own_style_stays():
    image = fl.rand(2, 3, 8, 8)
    assert style_transfer(extractor(), image, image, ["3"], ["0"], steps=5).allclose(image, atol=1e-4)


def test_mistakes_are_named():
    net, image = extractor(), fl.rand(3, 8, 8)
    with pytest.raises(ValueError, match="no layer 'conv1'; at its top it has 0, 1, 2, 3"):
        style_transfer(net, image, image, ["conv1"], ["0"])
    with pytest.raises(ValueError, match="lists of names"):
        style_transfer(net, image, image, "3", ["0"])
    with pytest.raises(ValueError, match="style must be floats"):
        style_transfer(net, image, image.byte(), ["3"], ["0"])
    with pytest.raises(FloatingPointError, match="not finite"):
        style_transfer(net, image, image * fl.nan, ["3"], ["0"])
    with pytest.raises(TypeError, match="'0' must give one tensor"):
        layer_outputs(nn.Sequential(nn.MaxPool2d(2, return_indices=True)), ["0"], image)
    assert net.training


def test_one_name_is_not_read_as_its_characters():
    net = fl.nn.Sequential(*(fl.nn.Tanh() for _ in range(13)))
    with pytest.raises(ValueError, match=r"\['12'\]"):
        fl.models.layer_outputs(net, "12", fl.ones(1))
