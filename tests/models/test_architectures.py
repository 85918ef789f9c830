"""The named nets have the published sizes and keys, and they learn."""

import hashlib

import pytest

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import models

# Parameters, and the `fingerprint` of the same model in torchvision 0.29.
TORCHVISION = {
    "alexnet": (61_100_840, "fb0abbb96582"),
    "vgg11": (132_863_336, "37cf01db9dec"),
    "vgg11_bn": (132_868_840, "84dc7bc2edf6"),
    "vgg13": (133_047_848, "2a806d8cb236"),
    "vgg13_bn": (133_053_736, "11a299b0d71e"),
    "vgg16": (138_357_544, "e6f6dcd7f608"),
    "vgg16_bn": (138_365_992, "a49a9e064802"),
    "vgg19": (143_667_240, "94ee89e212fd"),
    "vgg19_bn": (143_678_248, "f91df4c4077c"),
    "googlenet": (6_624_904, "c4e5f8d22277"),
    "resnet18": (11_689_512, "9682c6fd405d"),
    "resnet34": (21_797_672, "b5362b8c3199"),
    "resnet50": (25_557_032, "f398fe5f16a9"),
}
PAPERS = {
    "lenet5": 61_706,
    "lenet5_1998": 60_000,
    "alexnet_2012": 60_965_224,
    "zfnet": 62_357_608,
    "resnet9": 6_573_120,
    "resnet20": 269_722,
    "se_resnet50": 28_088_024,
    "BayesianSegNet": 29_441_419,
}


def count(net):
    return sum(parameter.numel() for parameter in net.parameters())


def fingerprint(net):
    entries = [(key, tuple(value.shape)) for key, value in net.state_dict().items()]
    return hashlib.sha256(repr(entries).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", TORCHVISION)
def test_sizes_and_keys_are_torchvisions(name):
    net = getattr(models, name)()
    assert (count(net), fingerprint(net)) == TORCHVISION[name]


@pytest.mark.parametrize("name", PAPERS)
def test_sizes_are_the_papers(name):
    assert count(getattr(models, name)()) == PAPERS[name]


def test_googlenets_auxiliary_heads_act_in_training_only():
    net = models.googlenet(aux_logits=True)
    assert (count(net), fingerprint(net)) == (13_004_888, "7bb52acb0440")
    images = fl.zeros(2, 3, 224, 224)
    assert [scores.shape for scores in net(images)] == [(2, 1000)] * 3
    assert net.eval()(images).shape == (2, 1000)


@pytest.mark.parametrize("name", models.CLASSIFIERS[1:])
def test_a_classifier_takes_the_smallest_image_that_it_promises(name):
    least = models.catalog._IMAGE_NETS[name][1]
    net = models.classifier(name, (2, least, least), 7).eval()
    assert net(fl.zeros(3, 2, least, least)).shape == (3, 7)
    if least > 1:
        with pytest.raises(ValueError, match=f"at least {least}x{least}"):
            models.classifier(name, (2, least, least - 1), 7)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"unknown architecture 'resnet-18'.*resnet18"):
        models.classifier("resnet-18", (3, 32, 32), 10)


@pytest.mark.large
@pytest.mark.parametrize("name", ["mlp", "lenet5", "lenet5_1998", "resnet20", "googlenet"])
def test_a_classifier_fits_a_batch(name, device):
    net = models.classifier(name, (1, 28, 28), 4).to(device)
    images, labels = fl.randn(8, 1, 28, 28, device=device), fl.arange(8, device=device) % 4
    optimizer = fl.optim.Adam(net.parameters(), lr=1e-3)
    losses = []
    for _ in range(8):
        optimizer.zero_grad()
        losses.append(F.cross_entropy(net(images), labels))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.9 * losses[0]
    assert all(parameter.grad is not None for parameter in net.parameters())


def test_the_1998_lenet_connects_maps_as_in_the_papers_table():
    layer = models.lenet5_1998()[4]
    responses = layer(fl.eye(6).view(6, 6, 1, 1).expand(6, 6, 5, 5)).flatten(1)
    rows = ["".join(".X"[value != 0] for value in row) for row in responses.tolist()]
    assert rows == [
        "X...XXX..XXXX.XX",
        "XX...XXX..XXXX.X",
        "XXX...XXX..X.XXX",
        ".XXX..XXXX..X.XX",
        "..XXX..XXXX.XX.X",
        "...XXX..XXXX.XXX",
    ]


@pytest.mark.parametrize("shape", [(5,), (2, 9), (1, 28, 28), (3, 13, 22), (1, 5, 4, 7)])
def test_autoencoders_give_back_the_inputs_shape(shape):
    kinds = [models.DenseAutoencoder, models.ConvAutoencoder][: min(len(shape), 2)]
    for net in (kind(shape, code_size=3) for kind in kinds):
        x = fl.zeros(2, *shape)
        assert (net.encoder(x).shape, net(x).shape) == ((2, 3), x.shape)


def test_a_denoising_autoencoder_corrupts_in_training_only():
    net = models.Autoencoder(fl.nn.Identity(), fl.nn.Identity(), noise=0.5, masking=0.25)
    x = fl.full((100_000,), 3.0)
    corrupted = net(x)
    assert (corrupted == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert corrupted[corrupted != 0].std().item() == pytest.approx(0.5, abs=0.01)
    assert net.eval()(x).equal(x)


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.MLP([5]),
        lambda: models.vgg(12),
        lambda: models.lenet5()(fl.zeros(1, 1, 30, 30)),
        lambda: models.ConvAutoencoder((1, 3, 28)),
        lambda: models.DenseAutoencoder(8, masking=1),
        lambda: models.BayesianSegNet(widths=(8, 8), depths=(1,)),
        lambda: models.classifier("mlp", (1, 0), 2),
        lambda: models.Perceptron(3, rule="hebb"),
    ],
)
def test_impossible_settings_raise(build):
    with pytest.raises(ValueError):
        build()


def test_an_mlp_joins_like_any_sequence():
    assert (models.MLP([4, 3]) + models.MLP([3, 2]))(fl.zeros(1, 4)).shape == (1, 2)
