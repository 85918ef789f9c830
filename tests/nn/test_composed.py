"""Functions against a reference in PyTorch's ops, to the second derivative, and where they are singular."""

import math

import pytest
import torch
import torch.nn.functional as T

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from support.compare import assert_close, to_fuselet

pytestmark = pytest.mark.large


def derivatives(library, function, inputs):
    output = function(*(x.requires_grad_() for x in inputs))
    scales = (
        library.arange(output.numel(), dtype=output.dtype, device=output.device).reshape(output.shape).cos()
    )
    slopes = library.autograd.grad((output.sin() * scales).sum(), inputs, create_graph=True)
    total = sum(slope.square().sum() for slope in slopes)
    return output, *slopes, *library.autograd.grad(total, inputs, materialize_grads=True)


def soft_pool(x, kernel, stride, sharpness):
    pool = getattr(T, f"avg_pool{len(kernel)}d")
    return pool((x * sharpness).exp(), kernel, stride).log() / sharpness


def local_2d(x, weight, bias, stride, padding):
    patches = T.unfold(x, weight.shape[-2:], 1, padding, stride)
    return (
        torch.einsum("nkp,pok->nop", patches, weight.flatten(3).flatten(0, 1)).unflatten(2, bias.shape[1:])
        + bias
    )


# Our call, the inputs' shapes, and the reference if it is not the same call in PyTorch.
CASES = [
    ("F.maxout(a, 3)", [(2, 6, 3, 2)], lambda a: a.reshape(2, 2, 3, 3, 2).amax(2)),
    ("F.maxout(a, 2, -1)", [(3, 8)], lambda a: T.max_pool1d(a, 2)),
    ("F.step(a, 0.3) + a", [(9,)], lambda a: (a > 0.3) + a),
    ("F.constant(a, 2.5) * a", [(9,)], lambda a: 2.5 * a),
    ("F.logsumexp_pool1d(a, 3, 2)", [(2, 9)], lambda a: soft_pool(a, (3,), 2, 1.0)),
    (
        "F.logsumexp_pool2d(a, (2, 3), sharpness=3.0)",
        [(2, 3, 5, 7)],
        lambda a: soft_pool(a, (2, 3), None, 3.0),
    ),
    ("F.logsumexp_pool3d(a, 2, 1, 0.5)", [(1, 2, 3, 2, 4)], lambda a: soft_pool(a, (2, 2, 2), 1, 0.5)),
    (
        "F.locally_connected(a, b, c, (2, 1), (1, 0))",
        [(2, 3, 5, 6), (3, 5, 4, 3, 3, 2), (4, 3, 5)],
        lambda a, b, c: local_2d(a, b, c, (2, 1), (1, 0)),
    ),
    (
        "F.locally_connected(a, b)",
        [(3, 6), (4, 2, 3, 3)],
        lambda a, b: torch.einsum("cpk,pock->op", a.unfold(1, 3, 1), b),
    ),
    ("F.unfold(a, (2, 3), (2, 1), (1, 2), (1, 3))", [(2, 3, 5, 6)], None),
    ("F.lp_pool2d(a.abs(), 1.5, 2)", [(1, 2, 4, 4)], None),
    ("F.lp_pool1d(a.abs(), 3, 3, 1)", [(2, 6)], None),
    ("F.layer_norm(a, (4,), b, c)", [(3, 4), (4,), (4,)], None),
    ("F.group_norm(a, 2, b, c)", [(2, 4, 3), (4,), (4,)], None),
    ("F.instance_norm(a, weight=b)", [(2, 3, 4), (3,)], None),
    ("F.local_response_norm(a, 4, 2.0)", [(2, 6, 2, 3)], None),
    ("F.normalize(a, 3, -1)", [(3, 4)], None),
    ("F.pairwise_distance(a, b, 3, keepdim=True)", [(3, 4), (4,)], None),
    ("F.triplet_margin_loss(a, b, c, 0.5, swap=True, reduction='none')", [(7, 4)] * 3, None),
    ("F.margin_ranking_loss(a, b, (a.detach() * 9).sin().sign(), 0.3)", [(9,), (9,)], None),
    ("F.hinge_embedding_loss(a, (a.detach() * 9).sin().sign(), 0.4, reduction='sum')", [(3, 4)], None),
    ("F.cosine_embedding_loss(a, b, a.detach()[:, 0].sign(), -0.1, reduction='none')", [(9, 4)] * 2, None),
    ("(a.tanh() * 0.999).erfinv() + a.asinh() * (a.square() + 1.1).acosh()", [(19,)], None),
    ("a.hypot(b).deg2rad() + a.renorm(2, 0, 1.5).rad2deg()", [(3, 4), (4,)], None),
    ("F.cosine_similarity(a, b)", [(3, 4), (1, 4)], None),
    ("F.gelu(a) + F.elu(a) * F.softplus(a) + F.prelu(a, b)", [(3, 4), (4,)], None),
    ("F.pad(a, (2, 1, 0, 2), 'reflect') + F.pad(a, (3, 0, 1, 1), 'replicate')", [(2, 3, 4)], None),
    (
        "F.binary_cross_entropy(a.sigmoid(), b.sigmoid(), reduction='none')",
        [(3, 4), (3, 4)],
        lambda a, b: -(b.sigmoid() * T.logsigmoid(a) + (-b).sigmoid() * T.logsigmoid(-a)),
    ),
    ("F.kl_div(a.log_softmax(1), b.softmax(1), reduction='batchmean')", [(3, 4), (3, 4)], None),
    ("F.gaussian_nll_loss(a, b, c.exp(), True, 0.9, 'none')", [(3, 4), (3, 4), (3,)], None),
    ("F.gaussian_nll_loss(a, b, c.exp()) + F.gaussian_nll_loss(a, b, 2.0)", [(3, 4), (3, 4), (1, 4)], None),
    ("F.mse_loss(a, b, weight=c.exp()) + F.l1_loss(a, b, weight=c.exp())", [(5,)] * 3, None),
    ("F.huber_loss(a, b, weight=c)", [(9,)] * 3, None),
]


@pytest.mark.parametrize(("source", "shapes", "reference"), CASES, ids=[case[0] for case in CASES])
def test_values_and_two_derivatives_match(source, shapes, reference, device):
    def call(functional):
        return lambda *inputs: eval(source, {"F": functional, **dict(zip("abc", inputs, strict=False))})

    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    ours = derivatives(fl, call(F), [to_fuselet(x, device) for x in inputs])
    for i, expected in enumerate(derivatives(torch, reference or call(T), inputs)):
        assert_close(ours[i], expected, 1e-9, f"result {i}")


@pytest.mark.parametrize(
    "source",
    [
        *(f"F.lp_pool2d(x, {p}, 2)" for p in (0.5, 1.5, 2, 3, 5, "math.inf")),
        *(f"x.norm({p})" for p in (1, 1.5, 2, 3)),
        "x.std()",
    ],
)
def test_norms_and_their_pools_have_zero_derivatives_at_zero(source, device):
    x = fl.zeros(1, 2, 4, 4, device=device)
    for derivative in derivatives(fl, lambda x: eval(source, globals(), {"x": x}), [x]):
        assert_close(derivative, torch.zeros(derivative.shape))


@pytest.mark.parametrize(
    "layer",
    [nn.LayerNorm(4), nn.RMSNorm(4), nn.GroupNorm(2, 2), nn.InstanceNorm2d(2), nn.LocalResponseNorm(3)],
    ids=repr,
)
def test_normalising_zeros_has_finite_derivatives(layer):
    for function in (layer, F.normalize, lambda x: F.cosine_similarity(x, x + 1)):
        x = fl.zeros(1, 2, 4, 4, dtype=fl.float64)
        assert all(derivative.isfinite().all() for derivative in derivatives(fl, function, [x]))


@pytest.mark.parametrize(
    "source",
    ["F.layer_norm(x, (8, 64))", "F.layer_norm(x, (64,))", "F.group_norm(x, 2)", "F.instance_norm(x)"],
)
def test_norms_stay_accurate_when_the_mean_dwarfs_the_spread(source, device):
    x = torch.randn(2, 8, 64) + 1000
    actual = eval(source, {"F": F, "x": to_fuselet(x, device)})
    assert_close(actual, eval(source, {"F": T, "x": x.double()}), 3e-4)


def test_soft_pooling_is_right_for_huge_and_infinite_windows(device):
    rows = [[1e30, 1e30], [-1000.0, -1000.0], [-math.inf, 0.0], [-math.inf, -math.inf], [math.inf, 0.0]]
    x = fl.tensor(rows, device=device, requires_grad=True)
    pooled = nn.LogSumExpPool1d(2)(x)
    pooled.backward(fl.ones_like(pooled))
    assert_close(pooled.flatten(), [1e30, -1000, -math.log(2), -math.inf, math.inf])
    assert_close(x.grad, [[0.5, 0.5], [0.5, 0.5], [0, 1], [0, 0], [0, 0]])
    assert F.logsumexp_pool1d(fl.tensor([[1.0, math.nan]], device=device), 2).isnan().all()


@pytest.mark.parametrize(
    "name", ["elu", "selu", "gelu", "silu", "mish", "softplus", "logsigmoid", "hardswish"]
)
def test_activations_are_right_far_from_zero_and_at_their_corners(name, device):
    x = torch.tensor([-1e30, -200, -3, 0, 3, 200, 1e30], requires_grad=True)
    ours = to_fuselet(x, device).requires_grad_()
    actual, expected = getattr(F, name)(ours), getattr(T, name)(x.double())
    actual.sum().backward(), expected.sum().backward()
    assert_close(actual, expected)
    assert_close(ours.grad, x.grad)
    assert getattr(F, name)(ours.bfloat16()).dtype == fl.bfloat16


def test_losses_of_impossible_and_certain_outcomes(device):
    p = torch.tensor([0.0, 0.0, 1.0, 1.0], requires_grad=True)
    target, ours = torch.tensor([0.0, 1.0, 0.0, 1.0]), to_fuselet(p, device).requires_grad_()
    losses = nn.BCELoss(fl.full((4,), 2.0), reduction="none").to(device)(ours, to_fuselet(target, device))
    losses.sum().backward(), (2 * T.binary_cross_entropy(p, target, reduction="sum")).backward()
    assert losses.tolist() == [0, 200, 200, 0]
    assert_close(ours.grad, p.grad)

    logits = fl.tensor([[0.0, -math.inf, 0.0]], device=device, requires_grad=True)
    sure = fl.tensor([[1.0, 0.0, 0.0]], device=device)
    for loss, value, slopes in [
        (F.kl_div(logits.log_softmax(1), sure, reduction="sum"), math.log(2), [-0.5, 0, 0.5]),
        (
            F.kl_div(logits.log_softmax(1), sure.log(), reduction="sum", log_target=True),
            math.log(2),
            [-0.5, 0, 0.5],
        ),
        (F.multi_margin_loss(logits, sure.argmax(1)), 1 / 3, [-1 / 3, 0, 1 / 3]),
        (F.huber_loss(logits, sure, "sum"), math.inf, [-1, -1, 0]),
    ]:
        assert loss.item() == pytest.approx(value)
        assert_close(fl.autograd.grad(loss, logits)[0], [slopes])


@pytest.mark.parametrize(("axes", "shape"), [(1, (4000, 3)), (2, (50, 80, 2, 3)), (3, (4000, 2, 1, 2))])
def test_channel_dropout_keeps_or_drops_whole_channels(axes, shape, device):
    layer, x = getattr(nn, f"Dropout{axes}d")(0.25), fl.ones(shape, device=device)
    channels = layer(x).reshape(4000, -1)
    assert fl.equal(channels.amax(1), channels.amin(1))
    assert sorted(set(channels[:, 0].tolist())) == pytest.approx([0, 4 / 3])
    assert (channels[:, 0] == 0).sum().item() == pytest.approx(1000, abs=120)
    assert layer.eval()(x) is x


def test_a_locally_connected_layer_with_tied_weights_is_a_convolution(device):
    local = nn.LocallyConnected2d(3, 4, (7, 6), 3, 2, 1, device=device)
    conv, x = nn.Conv2d(3, 4, 3, 2, 1, device=device), fl.randn(2, 3, 7, 6, device=device)
    assert 0.9 < local.weight.abs().max().item() * math.sqrt(27) <= 1
    tied = {
        "weight": conv.weight.expand(4, 3, -1, -1, -1, -1),
        "bias": conv.bias.reshape(4, 1, 1).expand(4, 4, 3),
    }
    local.load_state_dict(tied)
    assert_close(local(x), conv(x))
