"""An argument of a wrong type is named, in Python and in the engine alike. Lookalikes still work."""

import pickle
import re

import numpy as np
import pytest

import fuselet as fl
import fuselet.nn.functional as F
from fuselet import nn
from fuselet._signatures import python_twin

WRONG = [
    ("nn.Linear(64 / 2, 3)", "Linear: in_features must be an integer, but got the float 32.0"),
    ("nn.Linear(3, 2)(np.ones((2, 3)))", "linear: input must be a fuselet tensor, but got numpy.ndarray"),
    (
        "nn.Linear(3, 2)(nn.GRU(3, 3)(x))",
        "but got the tuple (a tensor of shape (2, 3), a tensor of shape (1, 3))",
    ),
    ("nn.BatchNorm1d(3)(None)", "BatchNorm1d: input must be a fuselet tensor, but got None"),
    ("nn.LSTM(3, 3, dropout='0.5')", "dropout must be a number, but got the str '0.5'"),
    ("fl.optim.Adam([x], lr='1e-3')", "Adam: lr must be a number, but got the str '1e-3'"),
    ("F.pad([1.0], (1, 1), 'reflect')", "pad: input must be a fuselet tensor, but got the list [1.0]"),
    ("x.roll(1.5)", "roll: shifts must be an integer or a sequence of integers, but got the float 1.5"),
    ("x.view(6 / 2, -1)", "view: expected integer sizes, got the tuple (3.0, -1)"),
    ("x.sum(axis='rows')", "sum: dim must be an integer or a sequence of integers or None"),
    ("x.narrow(0, 2**70, 1)", "narrow: start must be an integer, but got an integer of more than 64 bits"),
    ("fl.cat([x, None])", "cat: tensors must be a sequence of fuselet tensors"),
    ("fl.exp(x, out=x)", "exp() got an unexpected keyword argument 'out'"),
    ("x.gather(0)", "gather() missing 1 required positional argument: 'index'"),
    ("fl.autograd.grad(x, 3)", "grad: inputs must be a fuselet tensor or a sequence of fuselet tensors"),
    ("fl.optim.SGD([x]).load_state_dict('state.pt')", "an optimizer's state must be a dictionary"),
    ("fl.load(None)", "expected a path, or a file that is open in binary mode, but got None"),
    ("setattr(x, 'data', np.ones(3))", "data: expected a tensor, got numpy.ndarray"),
]


@pytest.mark.parametrize(("source", "message"), WRONG)
def test_a_wrong_type_is_named(source, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        eval(source, {"fl": fl, "nn": nn, "F": F, "np": np, "x": fl.ones(2, 3)})


def test_the_wrong_state_dict_is_named():
    layer = nn.Linear(2, 2)
    optimizer = fl.optim.SGD(layer.parameters())
    for taker in (optimizer, fl.optim.lr_scheduler.StepLR(optimizer, 1)):
        with pytest.raises(
            ValueError, match=r"state needs the keys .* but has the list \['weight', 'bias'\]"
        ):
            taker.load_state_dict(layer.state_dict())


def test_what_only_looks_like_the_annotated_type_works():
    layer = nn.Conv1d(np.int64(1), 2, np.array([3]), bias=None)
    optimizer = fl.optim.Adam(layer.parameters(), lr=fl.tensor(0.5), betas=np.array([0.5, 0.9]), amsgrad=1)
    fl.optim.lr_scheduler.MultiStepLR(optimizer, (0.5 * epochs for epochs in (2, 4)))
    assert nn.ZeroPad1d(np.int64(1))(layer(fl.ones(1, 1, 3))).shape == (1, 2, 3)
    assert [len(part) for part in fl.ones(5).tensor_split(fl.tensor([1, 3]))] == [1, 2, 2]


def test_every_function_of_the_engine_can_explain_itself():
    methods = [getattr(member, "__func__", None) for member in vars(fl.Tensor).values()]
    natives = [f for f in (*vars(fl._core).values(), *methods) if type(f) is type(len) and f.__doc__]
    assert len(natives) > 400
    assert all(python_twin(function).__name__ == function.__name__ for function in natives)


@pytest.mark.parametrize("function", [fl.tanh, fl.sum, fl.roll, fl.einsum, F.gelu, nn.init.zeros_])
def test_functions_pickle_as_themselves(function):
    assert pickle.loads(pickle.dumps(function)) is function
