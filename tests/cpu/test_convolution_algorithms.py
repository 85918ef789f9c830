"""What must hold whichever algorithm a convolution gets. bench/kernels checks their values."""

import numpy as np
import pytest

import fuselet as fl
import fuselet.nn.functional as F

# Input channels, output channels, size, kernel, stride, padding and groups.
LAYERS = {
    "winograd": (40, 24, 14, 3, 1, 1, 1),
    "strided winograd": (48, 64, 16, 4, 2, 1, 1),
    "direct": (21, 13, 9, 3, 2, 1, 1),
    "planar": (1, 3, 21, 5, 1, 2, 1),
    "scatter": (6, 16, 14, 5, 1, 0, 1),
    "depthwise": (19, 19, 9, 3, 1, 1, 19),
    "batched": (3, 6, 18, 5, 1, 2, 1),
    "narrow groups": (24, 24, 9, 3, 2, 1, 6),
    "winograd with short patches": (64, 64, 16, 3, 2, 1, 1),
    "winograd on a small map": (200, 136, 7, 3, 1, 1, 1),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_an_image_of_nans_leaves_the_others_alone(layer, backend):
    inputs, outputs, size, kernel, stride, padding, groups = LAYERS[layer]
    images = fl.randn(8, inputs, size, size, device=backend)
    weight = fl.randn(outputs, inputs // groups, kernel, kernel, device=backend)

    def both_passes(scale):
        x = (images * fl.tensor([1, 1, scale] + [1] * 5, device=backend).view(8, 1, 1, 1)).requires_grad_()
        y = F.conv2d(x, weight, None, stride, padding, 1, groups)
        (x_grad,) = fl.autograd.grad(y, x, y.detach())
        return y.detach().cpu().numpy(), x_grad.cpu().numpy()

    for clean, spoiled in zip(both_passes(1.0), both_passes(float("nan")), strict=True):
        assert np.isnan(spoiled[2]).all()
        np.testing.assert_array_equal(np.delete(spoiled, 2, 0), np.delete(clean, 2, 0))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_filter_that_is_kept_gives_the_same_bits_until_it_changes(layer):
    inputs, outputs, size, kernel, stride, padding, groups = LAYERS[layer]
    images, weight = fl.randn(1, inputs, size, size), fl.randn(outputs, inputs // groups, kernel, kernel)

    def convolve():
        return F.conv2d(images, weight, None, stride, padding, 1, groups).numpy()

    first = convolve()
    held = fl.statistics()["bytes_private"]
    for _ in range(6):
        np.testing.assert_array_equal(convolve(), first)
    assert fl.statistics()["bytes_private"] > held
    weight.mul_(-2)
    for _ in range(6):
        np.testing.assert_array_equal(convolve(), -2 * first)
