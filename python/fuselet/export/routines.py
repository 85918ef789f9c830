"""Recurrent layers, sorting and running totals, in ONNX's ops. Each rule gives all of a routine's results."""

from __future__ import annotations

from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet.export.tracing import FIXED_BATCH_HINT, ExportError, Node, Varying
from fuselet.export.writer import Writer

# For each cell: ONNX's op, its attributes, and which of our gates stands in each of its places.
_CELLS: dict[str, tuple[str, dict[str, Any], tuple[int, ...]]] = {
    "tanh": ("RNN", {"activations": ["Tanh"]}, (0,)),
    "relu": ("RNN", {"activations": ["Relu"]}, (0,)),
    "lstm": ("LSTM", {}, (0, 3, 1, 2)),
    "gru": ("GRU", {"linear_before_reset": 1}, (1, 0, 2)),
}
_RECURRENCE_INPUTS = ("weight", "bias", "terms", "h", "c", "starts")
_SCAN_STEPS = {"product": "Mul", "max": "Max", "min": "Min"}


def routine(w: Writer, node: Node) -> str | None:
    """Each result is a node. The later ones have the first as their last input."""
    if node.op not in _RULES:
        return None
    result: int = node.settings["result"]
    first = node.inputs[-1] if result else node
    if first not in w.results:
        w.results[first] = _RULES[node.op](w, first)
    return w.results[first][result]


def _recurrence(w: Writer, node: Node) -> list[str]:
    roles = [role for bit, role in enumerate(_RECURRENCE_INPUTS) if node.settings["given"] >> bit & 1]
    given = dict(zip(roles, node.inputs, strict=False))
    if node.settings["backward"]:
        raise ExportError("the gradient of a recurrent layer cannot be exported")
    if "starts" in given:
        raise ExportError("a PackedSequence fixes every length in the model; pad the sequences instead")
    if any(given[role].op != "constant" for role in ("weight", "bias") if role in given):
        raise ExportError("the weights of a recurrent layer must not depend on the input")
    op, attributes, gates = _CELLS[node.settings["cell"]]
    times, batch, units = (1, *node.shape)[-3:]

    def by_gate(tensor: Tensor) -> Tensor:
        parts = tensor.chunk(len(gates))
        return _core.cat([parts[gate] for gate in gates])[None]

    x, input_weight, input_bias = _factored(given["terms"])
    weight = given["weight"]
    bias = given["bias"].value if "bias" in given else _core.zeros_like(input_bias)
    parts = ("h", "c") if op == "LSTM" else ("h",)
    y, *last = w.op_with_outputs(
        op,
        1 + len(parts),
        w.reshape(x, (times, batch, x.shape[1])),
        w.constant(by_gate(input_weight), "input_weight"),
        w.constant(by_gate(weight.value), "hidden_weight"),
        w.constant(_core.cat([by_gate(input_bias), by_gate(bias)], 1), "biases"),
        "",
        *(w.reshape(given[part], (1, batch, units)) if part in given else "" for part in parts),
        hidden_size=units,
        direction="reverse" if node.settings["reversed"] else "forward",
        **attributes,
    )
    return [w.reshape(y, node.shape), *(w.reshape(state, (batch, units)) for state in last)]


def _factored(terms: Node) -> tuple[Node, Tensor, Tensor]:
    """x, W and b of the terms x Wᵀ + b, since ONNX's ops project their input themselves."""
    zeros = terms.value.new_zeros(terms.value.shape[1])
    match terms:
        case Node("add", [product, Node("constant") as bias]):
            x, weight, _ = _factored(product)
            return x, weight, bias.value.flatten()
        case Node("matmul", [x, Node("constant") as weight], {"transposes": (0, transposed)}):
            return x, weight.value if transposed else weight.value.T, zeros
    return terms, _core.eye(len(zeros), dtype=zeros.dtype, device=zeros.device), zeros


def _sort(w: Writer, node: Node) -> list[str]:
    count = w.integers(node.shape[-1:])
    values, positions = w.op_with_outputs(
        "TopK", 2, node.inputs[0], count, largest=node.settings["descending"]
    )
    return [positions, values]


def _search(w: Writer, node: Node) -> list[str]:
    """ONNX has no search, so each value is compared with the whole row."""
    rows, values = node.inputs
    lined_up = w.op("Unsqueeze", rows, w.integers([-2])) if len(rows.shape) > 1 else rows
    last = w.integers([-1])
    below = w.op(
        "LessOrEqual" if node.settings["right"] else "Less", lined_up, w.op("Unsqueeze", values, last)
    )
    return [w.op("ReduceSum", w.cast(below, _core.int64), last, keepdims=0)]


def _scan(w: Writer, node: Node) -> list[str]:
    """ONNX has running sums alone. For the others, each round doubles the span that an element covers."""
    x, axis, kind = w.name_of(node.inputs[0]), node.settings["axis"], node.settings["kind"]
    if kind == "sum":
        return [w.op("CumSum", x, w.integer(axis), reverse=node.settings["reversed"])]
    if isinstance(length := node.shape[axis], Varying):
        raise ExportError(f"a running {kind} along the batch needs its length; {FIXED_BATCH_HINT}")

    def part(start: int, end: int) -> str:
        return w.op("Slice", x, *(w.integers([number]) for number in (start, end, axis)))

    for span in (1 << power for power in range((length - 1).bit_length())):
        joined = w.op(_SCAN_STEPS[kind], part(0, length - span), part(span, length))
        x = w.op("Concat", part(0, span), joined, axis=axis)
    return [x]


_RULES = {"recurrence": _recurrence, "sort": _sort, "search": _search, "scan": _scan}
