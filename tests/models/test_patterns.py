import pickle

import numpy as np
import pytest

import fuselet as fl
from fuselet import nn
from fuselet.models import PatternError, default_pattern, from_pattern

TEXTBOOK = "INPUT -> [[CONV -> RELU]*2 -> POOL?]*3 -> [FC -> RELU]*2 -> FC"


def weights(pattern, shape=(3, 32, 32), classes=10):
    net = from_pattern(pattern, shape, classes)
    assert net(fl.zeros(2, *shape)).shape == (2, classes)
    return [tuple(parameter.shape) for parameter in net.parameters() if parameter.ndim > 1]


def test_widths_double_after_each_pool():
    convolutions = [(32, 3), (32, 32), (64, 32), (64, 64), (128, 64), (128, 128)]
    dense = [(256, 128 * 4 * 4), (256, 256), (10, 256)]
    assert weights(TEXTBOOK) == [(*pair, 3, 3) for pair in convolutions] + dense


def test_an_optional_pool_stops_when_the_map_is_small():
    assert weights("[CONV -> POOL?]*4 -> FC", (1, 8, 30))[-2:] == [(128, 128, 3, 3), (10, 128 * 2 * 7)]


def test_sizes_are_taken_where_given():
    expected = [(6, 3, 5, 5), (12, 6, 3, 3), (84, 12 * 6 * 6), (10, 84)]
    assert (
        weights("CONV(6, 5, 1, 0) -> POOL(2) -> CONV(padding=0) -> AVGPOOL -> FC(84) -> FC(10)") == expected
    )
    assert weights("CONV5-6(padding=0) -> POOL2 -> CONV3(padding=0) -> AVGPOOL -> FC-84 -> FC") == expected


def test_signals_volumes_and_nets_without_dense_layers():
    pattern = "CONV(8, stride=2) -> BN -> TANH -> POOL -> DROPOUT(0.1) -> CONV1 -> GAP"
    assert weights(pattern, (2, 50), 4) == [(8, 2, 3), (4, 8, 1)]
    assert weights(pattern, (2, 5, 6, 7), 4) == [(8, 2, 3, 3, 3), (4, 8, 1, 1, 1)]
    assert weights("INPUT -> [CONV]*0 -> FC", (5,)) == [(10, 5)]


def test_a_layer_before_batch_norm_has_no_bias():
    net = from_pattern("CONV -> BN -> CONV -> FC -> BN -> FC", (1, 4, 4), 2)
    has_bias = [layer.bias is not None for layer in net if isinstance(layer, nn.Conv2d | nn.Linear)]
    assert has_bias == [False, True, False, True]


def test_a_deep_plain_net_keeps_its_signal():
    hidden = from_pattern("[FC -> RELU]*20 -> FC", 256, 2)[:-1]
    assert 0.2 < hidden(fl.randn(32, 256)).std() < 5


@pytest.mark.parametrize(
    "pattern",
    [
        TEXTBOOK.lower(),
        TEXTBOOK.replace(" ", ""),
        TEXTBOOK.replace("->", "\u2192").replace("*", " \u00d7 "),
        TEXTBOOK.replace("->", "\u2013>").replace("*", "x"),
        TEXTBOOK.replace("[", "(").replace("]", ")"),
        "\ufeff" + TEXTBOOK.replace(" ->", "\r\n\t->").replace(" ", "\u00a0") + "\r\n",
    ],
)
def test_other_spellings_give_the_same_net(pattern):
    assert repr(from_pattern(pattern, (3, 32, 32), 10)) == repr(from_pattern(TEXTBOOK, (3, 32, 32), 10))


# "|" marks where the mistake must be reported.
MISTAKES = {
    "|": "expected a layer",
    "INPUT -> |CNOV -> FC": "did you mean CONV",
    "CONV |RELU": "expected '->'",
    "CONV ->|": "the pattern ends",
    "INPUT -> |[CONV -> RELU -> FC": "never closed",
    "[CONV|) -> FC": "expected '->' or ']'",
    "CONV|] -> FC": "found ']'",
    "[CONV]*|N -> FC": "expected a count",
    "[CONV]*|1.5 -> FC": "whole number",
    "[CONV]*|-1 -> FC": "whole number",
    "CONV(|0) -> FC": "width must be a whole number from 1",
    "CONV(8, |size=3) -> FC": "takes width, kernel, stride, padding",
    "CONV(8, |width=3) -> FC": "given twice",
    "CONV(8 |3) -> FC": "expected ',' or '\\)'",
    "RELU(|2) -> FC": "no arguments",
    "DROPOUT(|50) -> FC": "below 1",
    "|CONV? -> FC": "only a pool",
    "|CONV(padding=3) -> FC": "smaller than the kernel",
    "FC -> |CONV -> FC": "needs a map",
    "CONV -> |INPUT -> FC": "only come first",
    "[CONV -> |POOL]*6 -> FC": "map of 1x1; POOL\\? pools",
    "CONV -> RELU|": "must end in FC",
    "|FC(7)": "7 outputs, but there are 10 classes",
    "FC -> |SOFTMAX": "cross_entropy applies",
    "[[[RELU]*40]*40]*|40 -> FC": "2,000 layers",
    "RELU*2000 -> |FC": "2,000 layers",
    "RELU*|" + "9" * 5000: "2,000 layers",
    "[" * 16 + "|" + "[" * 5000: "16 deep",
    " " * 20_000 + "|FC": "20,000 characters",
    "FC(1000) -> |FC(1000000) -> FC": "1,000,000,000 weights",
}


@pytest.mark.parametrize("marked", MISTAKES, ids=lambda marked: marked[:40])
def test_a_mistake_is_reported_where_it_is(marked):
    with pytest.raises(PatternError, match=MISTAKES[marked]) as caught:
        from_pattern(marked.replace("|", ""), (3, 32, 32), 10)
    assert caught.value.position == marked.index("|")
    assert len(str(caught.value)) < 400


def test_the_message_points_at_line_and_column():
    with pytest.raises(ValueError) as caught:
        from_pattern("INPUT ->\r\n\tCONV -> RELO ->\r\n\tFC", (1, 8, 8), 2)
    lines = [
        "line 2, column 10: unknown layer RELO; did you mean RELU?",
        "   CONV -> RELO ->",
        "           ^",
    ]
    assert str(pickle.loads(pickle.dumps(caught.value))).splitlines() == lines


@pytest.mark.parametrize(
    "shape", [(30,), (1, 16000), (1, 1, 1), (1, 8, 8), (3, 32, 32), (3, 2, 900), (3, 480, 640), (1, 9, 9, 9)]
)
def test_the_default_net_suits_any_shape(shape):
    assert sum(fl.Size(weight).numel() for weight in weights(default_pattern(shape), shape)) < 5e6


def test_a_shape_may_be_an_array_and_any_net_needs_a_class():
    assert fl.models.classifier("FC", np.array([3, 4, 4]), 2)[-1].weight.shape == (2, 48)
    with pytest.raises(ValueError, match="classes must be a positive integer"):
        fl.models.classifier("resnet20", (3, 8, 8), 0)
