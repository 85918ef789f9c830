"""The functions and the second version of the transforms, and the names of weights, beside torchvision's."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import fuselet as fl
from support.compare import dtype_name, to_numpy
from support.stand_ins import write_cifar
from support.vision import torchvision

PIXELS = np.random.default_rng(0).integers(256, size=(13, 18, 3), dtype=np.uint8)

# Each call, and the levels of 255 by which a Pillow image may differ, because Pillow rounds each step down.
CALLS = {
    "F.resize(x, 7)": 0,
    "F.resize(x, [20, 9], T.InterpolationMode.BICUBIC)": 0,
    "F.pad(x, [1, 2, 3, 4], padding_mode='reflect')": 0,
    "F.crop(x, 2, 3, 5, 7)": 0,
    "F.crop(x, -2, 15, 6, 7)": 0,
    "F.center_crop(x, 6)": 0,
    "F.resized_crop(x, 1, 2, 10, 12, [5, 8])": 0,
    "F.hflip(x)": 0,
    "F.vflip(x)": 0,
    "F.rotate(x, 33)": 0,
    "F.rotate(x, -20, center=[4, 5], fill=1)": 0,
    "F.rgb_to_grayscale(x, 3)": 0,
    "F.adjust_brightness(x, 1.3)": 1,
    "F.adjust_contrast(x, 0.6)": 1,
    "F.adjust_saturation(x, 0.5)": 1,
    "F.adjust_hue(x, 0.2)": 12,  # Pillow keeps the hue in a byte.
    "F.gaussian_blur(x, [3, 5], 1.2)": 1,
    "T.RandomChoice([F.hflip, F.vflip], [0, 1])(x)": 0,
}


def in_both(source, make):
    for lib, vision in ((fl, fl.vision), (torch, torchvision)):
        T = vision.transforms
        x = make(T.functional, Image.fromarray(PIXELS))
        yield eval(source, {"lib": lib, "models": vision.models, "T": T, "F": T.functional, "x": x})


@pytest.mark.parametrize("source", CALLS)
def test_a_function_of_a_tensor_and_of_a_picture(source):
    ours, theirs = map(to_numpy, in_both(source, lambda F, picture: F.to_tensor(picture)))
    np.testing.assert_allclose(ours, theirs, atol=2e-4, strict=True)
    ours, theirs = (np.asarray(picture, int) for picture in in_both(source, lambda _, picture: picture))
    np.testing.assert_allclose(ours, theirs, atol=CALLS[source], strict=True)


@pytest.mark.parametrize(
    "source",
    [
        "F.normalize(F.convert_image_dtype(F.pil_to_tensor(x)), [0.1, 0.2, 0.3], [1, 2, 3])",
        "T.ConvertImageDtype(lib.uint8)(F.to_tensor(x) ** 2)",
        "T.v2.Compose([T.v2.ToImage(), T.v2.ToDtype(lib.float64, scale=True)])(x)",
        "T.v2.ToDtype(lib.float32)(F.pil_to_tensor(F.to_pil_image(F.pil_to_tensor(x))))",
        "lib.tensor(F.get_image_size(x) + F.get_image_size(F.to_tensor(x)))",
        "models.ResNet50_Weights.DEFAULT.transforms()(x)",
        "models.ResNet18_Weights.IMAGENET1K_V1.transforms()(x)",
    ],
)
def test_a_conversion(source):
    import torchvision.transforms.v2  # noqa: F401

    ours, theirs = in_both(source, lambda _, picture: picture)
    assert dtype_name(ours) == dtype_name(theirs)
    np.testing.assert_allclose(to_numpy(ours), to_numpy(theirs), atol=1e-6, strict=True)


def test_boxes_for_an_image_and_its_mask_cover_the_image():
    T, image = fl.vision.transforms, fl.zeros(3, 4, 5)
    boxes = {T.RandomCrop.get_params(image, (3, 3)) for _ in range(100)}
    assert boxes == {(top, left, 3, 3) for top in range(2) for left in range(3)}
    assert T.RandomResizedCrop.get_params(image, (1, 1), (1.25, 1.25)) == (0, 0, 4, 5)


def test_the_second_versions_pipeline_runs_on_batches_and_can_be_described(tmp_path):
    v2 = fl.vision.transforms.v2
    write_cifar(tmp_path, 4)
    steps = v2.Compose([v2.ToImage(), v2.ToDtype(fl.float32, scale=True), v2.Normalize([0.5], [0.5])])
    dataset = fl.vision.datasets.CIFAR10(tmp_path, transform=steps)
    description = json.loads(json.dumps(fl.data.preprocessing(dataset)))
    Image.fromarray(dataset.data[0]).save(tmp_path / "first.png")
    (batch, _), new = next(iter(fl.data.DataLoader(dataset))), fl.data.load_like(tmp_path, description)
    assert fl.allclose(batch[0], dataset[0][0], atol=1e-6)
    assert fl.allclose(new[0][0], dataset[0][0], atol=1e-6)


def test_torchvisions_weights_go_by_its_names():
    for name in ("ResNet18_Weights", "ResNet34_Weights", "ResNet50_Weights"):
        ours, theirs = (getattr(models, name).__members__ for models in (fl.models, torchvision.models))
        assert {key: x.name for key, x in ours.items()} == {key: x.name for key, x in theirs.items()}
    known = fl.models.ResNet50_Weights
    assert [known.source("DEFAULT", None), known.source(None, True), known.source(None, "file")] == [
        "timm/resnet50.tv2_in1k",
        "timm/resnet50.tv_in1k",
        "file",
    ]
    with pytest.raises(ValueError, match="ResNet18_Weights"):
        fl.models.resnet18(weights=known.DEFAULT)
    with pytest.raises(ValueError, match="not both"):
        fl.models.resnet18(weights="DEFAULT", pretrained="file")
