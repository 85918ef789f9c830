import math

import pytest
import torch

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from support.compare import assert_close, to_fuselet


def labels(*shape, ignored=None):
    values = torch.randint(5, shape)
    if ignored is not None:
        values.view(-1)[::3] = ignored
    return values


def weights():
    return torch.rand(5) + 0.5


# The loss, its input's shape, and a maker of its target and its options.
CASES = {
    "labels": ("CrossEntropyLoss", (7, 5), lambda: (labels(7, ignored=-100), {})),
    "weights": (
        "CrossEntropyLoss",
        (7, 5),
        lambda: (labels(7, ignored=2), {"weight": weights(), "ignore_index": 2}),
    ),
    "smoothing": ("CrossEntropyLoss", (5,), lambda: (labels(), {"label_smoothing": 0.2})),
    "pixels": (
        "CrossEntropyLoss",
        (2, 5, 3, 4),
        lambda: (labels(2, 3, 4, ignored=-100), {"weight": weights(), "label_smoothing": 0.1}),
    ),
    "soft": (
        "CrossEntropyLoss",
        (4, 5, 3),
        lambda: (torch.randn(4, 5, 3).softmax(1), {"weight": weights(), "label_smoothing": 0.1}),
    ),
    "nll": ("NLLLoss", (7, 5), lambda: (labels(7, ignored=-100), {})),
    "nll-weights": ("NLLLoss", (2, 5, 3), lambda: (labels(2, 3), {"weight": weights()})),
    "mse": ("MSELoss", (7, 5), lambda: (torch.randn(7, 5), {})),
    "bce": ("BCEWithLogitsLoss", (7, 5), lambda: (torch.rand(7, 5), {})),
    "bce-weights": (
        "BCEWithLogitsLoss",
        (7, 5),
        lambda: (torch.rand(7, 5), {"weight": weights(), "pos_weight": weights()}),
    ),
}
# These are written in ops that the cases above run on the stand-in for a GPU.
COMPOSED = {
    "l1": ("L1Loss", (7, 5), lambda: (torch.randn(7, 5).round(), {})),
    "huber": ("HuberLoss", (7, 5), lambda: (torch.randn(7, 5).round(), {"delta": 1.0})),
    "smooth-l1": ("SmoothL1Loss", (7, 5), lambda: (torch.randn(7, 5), {"beta": 0.4})),
    "smooth-l1-sharp": ("SmoothL1Loss", (7,), lambda: (torch.randn(7), {"beta": 0.0})),
    "hinge": ("MultiMarginLoss", (7, 5), lambda: (labels(7), {})),
    "hinge-squared": (
        "MultiMarginLoss",
        (5,),
        lambda: (labels(), {"p": 2, "margin": 2.0, "weight": weights()}),
    ),
    "kl": ("KLDivLoss", (7, 5), lambda: (torch.randn(7, 5).softmax(1), {})),
    "kl-log": ("KLDivLoss", (7, 5), lambda: (torch.randn(7, 5).log_softmax(1), {"log_target": True})),
}
NAMES = [*CASES, *(pytest.param(case, marks=pytest.mark.large) for case in COMPOSED)]
CASES |= COMPOSED


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("case", NAMES)
def test_loss_matches_pytorchs(case, reduction, device):
    torch.manual_seed(0)
    name, shape, make = CASES[case]
    target, options = make()
    x = torch.randn(shape)
    x.view(-1)[::4] = 0  # Where a careless formula has the wrong slope.
    our_x, our_target = to_fuselet(x, device).requires_grad_(), to_fuselet(target, device)
    if target.is_floating_point():
        target.requires_grad_(), our_target.requires_grad_()
    our_options = {k: to_fuselet(v, "cpu") if torch.is_tensor(v) else v for k, v in options.items()}

    expected = getattr(torch.nn, name)(reduction=reduction, **options)(x.requires_grad_(), target)
    actual = getattr(nn, name)(reduction=reduction, **our_options).to(device)(our_x, our_target)
    cotangent = torch.randn_like(expected)
    expected.backward(cotangent)
    actual.backward(to_fuselet(cotangent, device))
    assert_close(actual, expected)
    assert_close(our_x.grad, x.grad, label="input's gradient")
    if target.requires_grad:
        assert_close(our_target.grad, target.grad, label="target's gradient")


def test_binary_cross_entropy_is_right_at_infinity_and_smooth_at_zero(device):
    x = fl.tensor([-fl.inf, fl.inf, -fl.inf, 1e30, 0.0], device=device, requires_grad=True)
    target = fl.tensor([0.0, 1.0, 1.0, 0.0, 1.0], device=device)
    losses = F.binary_cross_entropy_with_logits(x, target, reduction="none")
    (slope,) = fl.autograd.grad(losses.sum(), x, create_graph=True)
    (curvature,) = fl.autograd.grad(slope.sum(), x)
    assert_close(losses, [0, 0, math.inf, 1e30, math.log(2)])
    assert slope.tolist() == pytest.approx([0, 0, -1, 1, -0.5])
    assert curvature.tolist() == pytest.approx([0, 0, 0, 0, 0.25])


@pytest.mark.parametrize("dtype", [fl.bool, fl.uint8, fl.int64])
def test_binary_targets_may_be_integers(dtype):
    x, target = fl.tensor([-2.0, -2.0, 2.0]), fl.tensor([1, 0, 0])
    losses = F.binary_cross_entropy_with_logits(x, target.to(dtype), reduction="none")
    assert_close(losses, [math.log1p(math.exp(margin)) for margin in (2, -2, 2)])


@pytest.mark.parametrize(
    "loss", [F.cross_entropy, F.nll_loss, F.mse_loss, F.binary_cross_entropy_with_logits]
)
def test_a_target_that_is_no_tensor_is_a_type_error(loss):
    with pytest.raises(TypeError, match=loss.__name__):
        loss(fl.ones(1, 2), [1])


@pytest.mark.parametrize("target", [[0, -100], [[1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]])
def test_an_impossible_class_without_weight_costs_nothing(target, device):
    x = fl.tensor([[0.0, -fl.inf, 0.0], [-fl.inf, 1e30, 0.0]], device=device, requires_grad=True)
    loss = F.cross_entropy(x, fl.tensor(target, device=device), fl.ones(3, device=device), reduction="sum")
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2))
    assert_close(x.grad, [[-0.5, 0, 0.5], [0, 0, 0]])


@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize(
    "loss",
    [
        nn.NLLLoss(),
        nn.CrossEntropyLoss(),
        nn.CrossEntropyLoss(label_smoothing=0.1),
        pytest.param(nn.MultiMarginLoss(), marks=pytest.mark.large),
    ],
)
def test_a_label_out_of_range_raises(loss, label, device):
    with pytest.raises(IndexError, match=str(label)):
        loss(fl.zeros(2, 3, device=device), fl.tensor([0, label], device=device)).item()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("F.mse_loss(fl.ones(4, 1), fl.ones(4))", r"\(4, 1\).*\(4,\)"),
        ("F.binary_cross_entropy_with_logits(fl.ones(4, 1), fl.ones(4))", r"\(4, 1\).*\(4,\)"),
        ("F.binary_cross_entropy_with_logits(fl.ones(4), fl.ones(4), fl.ones(4, 1))", "weights"),
        ("F.nll_loss(fl.ones(4, 3), fl.zeros(1).long())", r"\(4,\).*\(1,\)"),
        ("F.nll_loss(fl.ones(4, 3), fl.zeros(4).long(), fl.ones(4))", "3 classes"),
        ("F.cross_entropy(fl.ones(4, 3), fl.zeros(4))", "must be integers"),
        ("F.cross_entropy(fl.ones(4, 3), fl.zeros(4).long(), label_smoothing=2)", "label_smoothing"),
        *(
            (f"F.{name}(fl.ones(4, 1), fl.ones(4))", r"\(4, 1\).*\(4,\)")
            for name in ("l1_loss", "huber_loss", "smooth_l1_loss", "kl_div", "binary_cross_entropy")
        ),
        ("F.gaussian_nll_loss(fl.ones(4, 1), fl.ones(4), 1.0)", r"\(4, 1\).*\(4,\)"),
        ("F.gaussian_nll_loss(fl.ones(4, 3), fl.ones(4, 3), fl.ones(3))", r"var of \(3,\)"),
        ("F.multi_margin_loss(fl.ones(4, 3), fl.zeros(1).long())", r"\(4,\).*\(1,\)"),
        ("F.l1_loss(fl.ones(4), fl.ones(4), weight=fl.ones(1))", "weight"),
        ("F.huber_loss(fl.ones(4), fl.ones(4), delta=0)", "delta"),
        ("F.mse_loss(fl.ones(4), fl.ones(4), reduction='max')", "max"),
    ],
)
def test_shapes_never_broadcast_and_bad_options_are_named(source, message):
    with pytest.raises(ValueError, match=message):
        eval(source)


@pytest.mark.large
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("F.binary_cross_entropy(x, x.sigmoid())", r"\[0, 1\].*with_logits"),
        ("F.binary_cross_entropy(x.sigmoid(), x.detach() + 2)", r"\[0, 1\]"),
        ("F.gaussian_nll_loss(x, x + 1, x)", "variance is negative"),
    ],
)
def test_a_value_out_of_range_raises_and_spares_the_parameters(source, message, device):
    x = nn.Parameter(fl.tensor([0.5, -0.5], device=device))
    with pytest.raises(ValueError, match=message):
        eval(source, {"F": F, "x": x}).backward()
        fl.optim.SGD([x]).step()
        fl.synchronize()
    assert x.tolist() == [0.5, -0.5]
