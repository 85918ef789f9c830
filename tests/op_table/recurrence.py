"""Recurrent layers, as functions of their input and weights."""

from support.cases import Case
from support.inputs import normal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WEIGHTS = {"weight_ih_l0": "w", "weight_hh_l0": "u", "bias_ih_l0": "a", "bias_hh_l0": "b"}


def layer(kind, times, batch, features, units, call="net(x)", **inputs):
    swaps = "; ".join(f"del net.{name}; net.{name} = {letter}" for name, letter in WEIGHTS.items())
    rows = GATES[kind] * units
    return Case(
        f"net = lib.nn.{kind}({features}, {units}); {swaps}; {call}",
        ulps=128,
        x=(times, batch, features),
        w=normal(rows, features, scale=features**-0.5),
        u=normal(rows, units, scale=units**-0.5),
        a=(rows,),
        b=(rows,),
        **inputs,
    )


CASES = [
    layer("RNN", 3, 2, 4, 5),
    layer("GRU", 3, 13, 3, 19, "net(x, h)", h=(1, 13, 19)),
    layer("LSTM", 2, 1, 3, 17, "net(x, (h, c))", h=(1, 1, 17), c=(1, 1, 17)),
    layer("LSTM", 5, 64, 28, 128),  # It projects its own inputs.
    layer("LSTM", 4, 1, 9, 272),  # Threads divide the units.
    layer("GRU", 3, 29, 140, 333),
]
