"""The batch form of each transform, against Pillow, NumPy and PyTorch."""

import colorsys
import pickle

import numpy as np
import pytest
import scipy.ndimage
import torch
from PIL import Image, ImageEnhance

import fuselet as fl
from fuselet.data import transforms as T

PIXELS = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
PICTURE = Image.fromarray(PIXELS)


def batch(count=2, pixels=PIXELS, device="cpu"):
    return fl.from_numpy(np.stack([pixels.transpose(2, 0, 1)] * count)).to(device)


def arrays(images):
    return images.permute(0, 2, 3, 1).cpu().numpy()


def padded(mode, **options):
    return np.pad(PIXELS, ((2, 4), (1, 3), (0, 0)), mode, **options)


def hue_shifted(turns):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in PIXELS.reshape(-1, 3) / 255]
    return np.reshape([colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv], PIXELS.shape) * 255


FIXED = {
    "centre": (T.CenterCrop((6, 8)), PIXELS[3:9, 4:12], 0),
    "centre of too little": (T.CenterCrop((15, 8)), np.pad(PIXELS[:, 4:12], ((1, 2), (0, 0), (0, 0))), 0),
    "pad": (T.Pad((1, 2, 3, 4), 9), padded("constant", constant_values=9), 0),
    **{mode: (T.Pad((1, 2, 3, 4), 0, mode), padded(mode), 0) for mode in ("edge", "reflect", "symmetric")},
    "mirror": (T.RandomHorizontalFlip(1), PIXELS[:, ::-1], 0),
    "upside down": (T.RandomVerticalFlip(1), PIXELS[::-1], 0),
    "no flip": (T.RandomHorizontalFlip(0), PIXELS, 0),
    "shrink": (T.Resize(6), PICTURE.resize((8, 6), Image.BILINEAR), 1),
    "capped": (T.Resize(9, max_size=8), PICTURE.resize((8, 6), Image.BILINEAR), 1),
    "stretch": (T.Resize((17, 5)), PICTURE.resize((5, 17), Image.BILINEAR), 1),
    "bicubic": (T.Resize((5, 7), Image.BICUBIC), PICTURE.resize((7, 5), Image.BICUBIC), 1),
    "nearest": (T.Resize((8, 32), "nearest"), PICTURE.resize((32, 8), Image.NEAREST), 0),
    "no box fits": (
        T.RandomResizedCrop(6, (2, 2), (1, 1)),
        PICTURE.crop((2, 0, 14, 12)).resize((6, 6), 2),
        1,
    ),
    "turn": (T.RandomRotation((25, 25), fill=(1, 2, 3)), PICTURE.rotate(25, fillcolor=(1, 2, 3)), 0),
    "turn about": (T.RandomRotation((70, 70), center=(5, 4)), PICTURE.rotate(70, center=(5, 4)), 0),
    "clockwise": (T.RandomAffine((25, 25)), PICTURE.rotate(-25), 0),
    "zoom": (T.RandomAffine(0, scale=(2, 2)), PIXELS[3:9, 4:12].repeat(2, 0).repeat(2, 1), 0),
    "shear": (
        T.RandomAffine(0, shear=(20, 20)),
        PICTURE.transform((16, 12), Image.AFFINE, (1, 0.36397, -6 * 0.36397, 0, 1, 0)),
        0,
    ),
    "grey": (T.Grayscale(3), PICTURE.convert("L").convert("RGB"), 1),
    "always grey": (T.RandomGrayscale(1), PICTURE.convert("L").convert("RGB"), 1),
    "brightness": (T.ColorJitter(brightness=(1.3, 1.3)), ImageEnhance.Brightness(PICTURE).enhance(1.3), 1),
    "contrast": (T.ColorJitter(contrast=(0.6, 0.6)), ImageEnhance.Contrast(PICTURE).enhance(0.6), 1),
    "saturation": (T.ColorJitter(saturation=(1.5, 1.5)), ImageEnhance.Color(PICTURE).enhance(1.5), 1),
    "hue": (T.ColorJitter(hue=(-0.2, -0.2)), hue_shifted(-0.2), 0.51),
    "blur": (
        T.GaussianBlur((5, 3), 1.2),
        scipy.ndimage.gaussian_filter(PIXELS * 1.0, 1.2, mode="mirror", radius=(1, 2), axes=(0, 1)),
        0.51,
    ),
}


@pytest.mark.parametrize("name", FIXED)
def test_batches_and_pictures_get_the_known_result(name):
    transform, expected, tolerance = FIXED[name]
    results = [
        *arrays(transform(batch())),
        arrays(transform(batch()[0])[None])[0],
        np.asarray(transform(PICTURE)),
    ]
    for result in results:
        assert result.dtype == np.uint8
        np.testing.assert_allclose(result * 1.0, np.asarray(expected), atol=tolerance, rtol=0)


def test_a_bilinear_turn_is_pytorchs():
    images, angle = batch(1, PIXELS[:, :12]) / 255, np.radians(33)
    matrix = torch.tensor([[[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0]]]).float()
    grid = torch.nn.functional.affine_grid(matrix, [1, 3, 12, 12], align_corners=False)
    expected = torch.nn.functional.grid_sample(torch.tensor(images.numpy()), grid, align_corners=False)
    np.testing.assert_allclose(T.RandomRotation((33, 33), "bilinear")(images), expected, atol=1e-5)


def test_each_image_gets_its_own_crop_and_flip():
    source = np.pad(PIXELS, ((1, 1), (1, 1), (0, 0)))
    windows = [source[top : top + 12, left : left + 16] for top in range(3) for left in range(3)]
    expected = {window[:, ::step].tobytes() for window in windows for step in (1, -1)}
    augment = T.Compose([T.RandomCrop((12, 16), 1), T.RandomHorizontalFlip()])
    assert {image.tobytes() for image in arrays(augment(batch(300)))} == expected
    assert {augment(PICTURE).tobytes() for _ in range(300)} == expected
    shifted = T.RandomAffine(0, translate=(1 / 16, 1 / 12))(batch(300))
    assert {image.tobytes() for image in arrays(shifted)} == {window.tobytes() for window in windows}


def boxes(hidden):
    heights, widths = hidden.any(2).sum(1), hidden.any(1).sum(1)
    assert (hidden.sum((1, 2)) == heights * widths).all()
    return heights, widths


def test_boxes_are_hidden():
    ones = fl.ones(400, 1, 20, 30)
    heights, widths = boxes(T.Cutout((4, 6))(ones).numpy()[:, 0] == 0)
    assert (set(heights), set(widths)) == ({2, 3, 4}, {3, 4, 5, 6})
    heights, widths = boxes(T.RandomErasing(0.5, (0.1, 0.2), (2, 3), "random")(ones).numpy()[:, 0] != 1)
    erased = heights > 0
    assert 160 < erased.sum() < 240
    assert 50 <= (heights * widths)[erased].min() < (heights * widths).max() <= 135
    assert (heights[erased] > 1.7 * widths[erased]).all()


def test_a_resized_crop_has_the_area_and_ratio_asked_for():
    rows, columns = np.mgrid[:40, :60].astype("f4")
    crops = T.RandomResizedCrop(64, (0.2, 0.3), (1.5, 2))(batch(200, np.dstack([rows, columns])))
    heights, widths = (crops.amax((2, 3)) - crops.amin((2, 3)) + 1).numpy().T
    assert 0.18 < (heights * widths).min() / 2400 < 0.21 < 0.29 < (heights * widths).max() / 2400 < 0.32
    assert 1.4 < (widths / heights).min() < (widths / heights).max() < 2.1
    assert (crops[:, 1].min().item(), crops[:, 1].max().item()) == pytest.approx((0, 59), abs=1e-4)


def test_noise_and_chance():
    noisy = T.RandomApply([T.GaussianNoise(1, 2, clip=False)], p=0.25)(fl.zeros(400, 1, 10, 10)).numpy()
    changed = noisy[noisy.any((1, 2, 3))]
    assert 70 < len(changed) < 130
    assert (changed.mean(), changed.std()) == pytest.approx((1, 2), abs=0.07)


def test_conversions():
    image = T.Compose([T.ToTensor(), T.Normalize((0.1, 0.2, 0.3), fl.tensor([1.0, 2, 4]))])(PICTURE)
    np.testing.assert_allclose(
        arrays(image[None])[0], (PIXELS / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4], atol=1e-6
    )
    assert T.ToPILImage()(T.ToTensor()(PIXELS)).tobytes() == PIXELS.tobytes()
    assert T.PILToTensor()(PICTURE.convert("L")).shape == (1, 12, 16)
    assert fl.nn.Sequential(T.Normalize(1, 2))(fl.zeros(1, 1, 1)).item() == -0.5


def test_augmentation_is_one_cached_plan_with_the_same_result_on_each_device(device):
    steps = [
        T.RandomCrop(12, 2),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize((0.1, 0.2, 0.3), 2),
        T.Cutout(3),
    ]
    augment, images = pickle.loads(pickle.dumps(T.Compose(steps))), batch(device=device)
    fl.manual_seed(1)
    expected = augment(batch()).numpy()
    fl.manual_seed(1)
    np.testing.assert_allclose(augment(images).cpu(), expected, atol=1e-6)
    before = fl.statistics(device)
    assert not np.array_equal(augment(images).cpu(), expected)
    after = fl.statistics(device)
    assert (after["plans_run"], after["plans_built"]) == (before["plans_run"] + 1, before["plans_built"])


@pytest.mark.large
def test_every_other_transform_agrees_between_devices(device):
    steps = [
        T.RandomResizedCrop(10),
        T.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 5, "bilinear"),
        T.GaussianBlur(3),
    ]
    augment = T.Compose([*steps, T.ColorJitter(0.2, 0.2, 0.2, 0.1), T.GaussianNoise(), T.RandomErasing()])
    results = []
    for where in ("cpu", device):
        fl.manual_seed(1)
        results.append(augment(batch(4, device=where) / 255).cpu())
    assert results[0].std() > 0.1
    np.testing.assert_allclose(*results, atol=1e-4)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("T.RandomCrop(20)(batch())", ValueError, r"\(20, 20\) out of \(12, 16\)"),
        ("T.RandomCrop(4, (1, 2, 3))(batch())", ValueError, "1, 2 or 4"),
        ("T.Pad(1, padding_mode='wrap')", ValueError, "wrap"),
        ("T.Resize(0)", ValueError, "size"),
        ("T.Resize(4, 'lanczos')", ValueError, "lanczos"),
        ("T.RandomHorizontalFlip(2)", ValueError, "p must"),
        ("T.RandomRotation(-5)", ValueError, "degrees"),
        ("T.RandomRotation(5, expand=True)", TypeError, "expand"),
        ("T.RandomAffine(0, translate=(4, 4))", ValueError, "translate"),
        ("T.Normalize(0, 0)", ValueError, "std"),
        ("T.Normalize(0, 1)(batch())", TypeError, "ToTensor"),
        ("T.Normalize((0, 0, 0), 1)(fl.ones(1, 4, 4))", ValueError, "1 channels"),
        ("T.ColorJitter(hue=0.7)", ValueError, "hue"),
        ("T.GaussianBlur(4)", ValueError, "odd"),
        ("T.Cutout(2)(PIXELS)", TypeError, "ndarray"),
        ("T.RandomApply([T.CenterCrop(2)])(batch())", ValueError, "some images"),
    ],
)
def test_bad_arguments_are_named(source, error, message):
    with pytest.raises(error, match=message):
        eval(source)
