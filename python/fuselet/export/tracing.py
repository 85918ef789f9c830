"""Calls a net on placeholders, and finds how its graph depends on the batch size.

The graph holds plain numbers, so the net is traced at three sizes. Two fix a number's rule; one checks it.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fuselet import _core
from fuselet._core import Tensor
from fuselet.autograd import no_grad
from fuselet.nn import Module
from fuselet.nn._modes import evaluating

_BATCH_SIZES = (11, 13, 19)  # Unlikely to equal another axis, which could make a reshape vanish.
RANDOM_OPS = ("uniform", "normal", "bernoulli", "bits")
FIXED_BATCH_HINT = "pass dynamic_batch=False to fix the batch at the example's size"


class ExportError(RuntimeError):
    """The net does something that the model could not repeat."""


class Varying(NamedTuple):
    """A number that is `slope * batch + offset`. The slope is None if it follows no such rule."""

    slope: int | None
    offset: int = 0


Size = int | Varying
Shape = tuple[int, ...]


@dataclass(eq=False, repr=False)
class Node:
    """`op` is "constant" for whatever depends on neither the inputs nor the batch size."""

    op: str
    inputs: list[Node]
    settings: dict[str, Any]
    shape: tuple[Size, ...]
    value: Tensor  # Only a constant's can be read.
    name: str | None = None  # The `state_dict` key of it, or of what it reshapes.
    layer: tuple[Module, Node] | None = None  # The layer whose output it is, and that layer's input.


@dataclass
class Graph:
    nodes: list[Node]  # Each after its inputs.
    inputs: list[Node]
    outputs: dict[str, Node]


@dataclass
class _Run:
    """One call. Nodes go by their position."""

    structure: list[tuple[str, list[int], dict[str, Any]]] = field(default_factory=list)
    values: list[Tensor] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: dict[str, int] = field(default_factory=dict)
    state: dict[str, int] = field(default_factory=dict)
    layers: list[tuple[Module, int, int]] = field(default_factory=list)


def trace(
    net: Callable[..., Any],
    example: tuple[Any, ...],
    batch_axes: Sequence[int] | None,
    marked: Container[type],
) -> Graph:
    """Without `batch_axes`, all sizes are fixed. Notes the input and output of layers of `marked` types."""
    owner = getattr(net, "__self__", net)  # For a method, such as an autoencoder's `encode`.
    module = owner if isinstance(owner, Module) else Module()
    inputs = [_as_input(x, next(module.parameters(), None)) for x in example]
    with evaluating(module), no_grad():
        _core.evaluate()
        net(*[x.clone() for x in inputs])  # So that an error of the net's own speaks of the example's shape.
        runs = [
            _run(net, module, list(map(_core.placeholder, inputs, shapes)), marked)
            for shapes in _shapes_to_trace([x.shape for x in inputs], batch_axes)
        ]
    return _merge(runs)


def _shapes_to_trace(shapes: list[Shape], batch_axes: Sequence[int] | None) -> list[list[Shape]]:
    """An input has the batch if its axis is as long as that of the first input that has the axis."""
    if batch_axes is None:
        return [shapes]
    lengths = [shape[axis : axis + 1] for shape, axis in zip(shapes, batch_axes, strict=True)]
    if (batch := next(filter(None, lengths), None)) is None and any(batch_axes):
        raise ValueError(f"export_onnx: inputs of the shapes {shapes} have no batch_axis {list(batch_axes)}")
    return [
        [
            (*shape[:axis], size, *shape[axis + 1 :]) if length == batch else shape
            for shape, axis, length in zip(shapes, batch_axes, lengths, strict=True)
        ]
        for size in _BATCH_SIZES
    ]


def _as_input(example: Any, parameter: Tensor | None) -> Tensor:
    if isinstance(example, Tensor):
        return example
    x = _core.as_tensor(example, device=None if parameter is None else parameter.device)
    return x.to(_core.float32 if parameter is None else parameter.dtype) if x.is_floating_point() else x


def _run(net: Callable[..., Any], module: Module, inputs: list[Tensor], marked: Container[type]) -> _Run:
    calls: list[tuple[Module, Tensor, Tensor]] = []
    entered: dict[Module, Tensor] = {}

    def enter(layer: Module, args: tuple[Tensor, ...]) -> None:
        # A clone keeps its value if the layer works in place.
        entered.update((layer, x.clone()) for x in args)

    def leave(layer: Module, args: object, output: Tensor) -> None:
        if layer in entered:
            calls.append((layer, entered.pop(layer), output.clone()))

    before = {name: x.clone() for name, x in (*module.named_parameters(), *module.named_buffers())}
    with ExitStack() as hooks:
        for layer in module.modules():
            if type(layer) in marked:
                hooks.enter_context(layer.register_forward_pre_hook(enter))
                hooks.enter_context(layer.register_forward_hook(leave, prepend=True))
        hooks.callback(_undo_writes, module, before)
        outputs = _named_outputs(_call(net, [x.clone() for x in inputs]))
    groups = inputs, outputs.values(), before.values(), [x for call in calls for x in call[1:]]
    structure, values, found = _core.recorded_graph([x for group in groups for x in group])
    roots = iter(found)
    return _Run(
        structure,
        values,
        [next(roots) for _ in inputs],
        {name: next(roots) for name in outputs},
        {name: next(roots) for name in before},
        [(layer, next(roots), next(roots)) for layer, _, _ in calls],
    )


def _call(net: Callable[..., Any], inputs: list[Tensor]) -> Any:
    try:
        return net(*inputs)
    except (RuntimeError, ValueError, IndexError) as error:
        if "placeholder" in str(error):
            raise ExportError(
                "the net reads a value that depends on its input, as item(), `if`, a boolean mask and a "
                "move to another device do; a graph cannot hold that, but it can hold `where`"
            ) from error
        raise ExportError(f"the net fails at another batch size ({error}); {FIXED_BATCH_HINT}") from error


def _undo_writes(module: Module, before: Mapping[str, Tensor]) -> None:
    """A buffer that has taken a value from a placeholder could never be read again."""
    spoiled = [
        (name, tensor)
        for name, tensor in (*module.named_parameters(), *module.named_buffers())
        if any(op == "placeholder" for op, _, _ in _core.recorded_graph([tensor])[0])
    ]
    for name, tensor in spoiled:
        tensor.data = before.get(name, _core.zeros_like(tensor))
    if spoiled:
        raise ExportError(
            f"the net writes to '{spoiled[0][0]}' in evaluation mode, and a model keeps no state"
        )


def _named_outputs(result: Any) -> dict[str, Tensor]:
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, tuple | list):
        result = {f"output_{i}": item for i, item in enumerate(_flattened(result))}
    outputs = dict(result) if isinstance(result, Mapping) else {"output": result}
    if not outputs or not all(isinstance(output, Tensor) for output in outputs.values()):
        raise ExportError("the net must return a tensor, tuples or lists of them, or a flat dictionary")
    return outputs


def _flattened(result: Any) -> list[Any]:
    """An LSTM returns (y, (h, c))."""
    return [x for item in result for x in _flattened(item)] if isinstance(result, tuple | list) else [result]


def _merge(runs: list[_Run]) -> Graph:
    first, nodes = runs[0], list[Node]()
    if any([node[:2] for node in run.structure] != [node[:2] for node in first.structure] for run in runs):
        raise ExportError(f"the net's ops differ from one batch size to the next; {FIXED_BATCH_HINT}")
    for position, (op, sources, settings) in enumerate(first.structure):
        values, inputs = [run.values[position] for run in runs], [nodes[source] for source in sources]
        if any(value.ndim != values[0].ndim for value in values):
            raise ExportError(f"a tensor's rank depends on the batch size; {FIXED_BATCH_HINT}")
        shape = tuple(map(_rule_of, zip(*(value.shape for value in values), strict=True)))
        settings = {key: _rule_of([run.structure[position][2][key] for run in runs]) for key in settings}
        varies = any(isinstance(number, Varying) for number in (*shape, *settings.values()))
        if op == "stored" and position not in first.state.values() and (varies or not _all_equal(values)):
            raise ExportError(
                f"the net makes a tensor of shape {values[0].shape} from host data that changes from call to "
                f"call; if it depends on the batch size alone, {FIXED_BATCH_HINT}"
            )
        if not (varies or op in ("placeholder", *RANDOM_OPS) or any(x.op != "constant" for x in inputs)):
            op = "constant"
        name = inputs[0].name if first.structure[position][0] == "reshape" else None
        keys = [key for key, place in first.state.items() if place == position]
        nodes.append(Node(op, inputs, settings, shape, values[0], keys[0] if keys else name))
    for layer, source, result in first.layers:
        if source != result and nodes[result].op != "constant":
            nodes[result].layer = layer, nodes[source]
    return Graph(nodes, [nodes[i] for i in first.inputs], {key: nodes[i] for key, i in first.outputs.items()})


def _all_equal(values: list[Tensor]) -> bool:
    return all(((x == values[0]) | (x != x)).all() for x in values[1:])


def _rule_of(numbers: Sequence[Any]) -> Any:
    if len({repr(number) for number in numbers}) == 1:  # Unlike ==, this finds NaN equal to itself.
        return numbers[0]
    if all(isinstance(number, int | float) and float(number).is_integer() for number in numbers):
        slope = int(numbers[1] - numbers[0]) // (_BATCH_SIZES[1] - _BATCH_SIZES[0])
        offset = int(numbers[0]) - slope * _BATCH_SIZES[0]
        if all(number == slope * size + offset for number, size in zip(numbers, _BATCH_SIZES, strict=True)):
            return Varying(slope, offset)
    return Varying(None)
