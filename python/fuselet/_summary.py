"""A table of a net's layers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from fuselet import _core
from fuselet._core import Tensor
from fuselet._random import keeping_stream
from fuselet.autograd import no_grad
from fuselet.nn import Module
from fuselet.nn._modes import evaluating


@dataclass
class Row:
    """One call of a module, without what belongs to its submodules."""

    name: str
    kind: str
    parameters: int  # Shared ones count where they are first used.
    output_shapes: list[tuple[int, ...]] = field(default_factory=list)
    flops: int = 0


@dataclass
class Summary:
    rows: list[Row] = field(repr=False)
    parameters: int
    trainable: int
    flops: int

    def __str__(self) -> str:
        def cells(row: Row) -> tuple[str, ...]:
            shapes = " ".join(map(str, row.output_shapes))
            return row.name, row.kind, shapes, f"{row.parameters:,}", f"{row.flops:,}"

        header = ("Layer", "Type", "Output shape", "Parameters", "FLOPs")
        table = [header, *map(cells, [*self.rows, Row("Total", "", self.parameters, flops=self.flops)])]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        first, *body, last = ("  ".join(map("{:{}{}}".format, row, "<<<>>", widths)) for row in table)
        rule = "-" * len(first)
        frozen = [f"{self.trainable:,} of the parameters are trainable."] * (self.trainable < self.parameters)
        return "\n".join([first, rule, *body, rule, last, *frozen])


def summary(
    net: Module, input_shape: int | Sequence[int] | Tensor | Sequence[Tensor], *, verbose: bool = True
) -> Summary:
    """Prints and returns each layer's output shape, parameters and FLOPs, for a batch of one sample.

    `input_shape` leaves out the batch, as in (3, 32, 32). A tensor in its place is used as the whole batch,
    and several as the net's arguments.
    FLOPs are twice the multiply-adds of all products and convolutions. The net is only traced, in
    evaluation mode, so none of that arithmetic is done and the net stays as it was.
    """
    tracer = _Tracer(net)
    given: Sequence[Any] = input_shape if isinstance(input_shape, Sequence) else [input_shape]
    if given and all(isinstance(item, Tensor) for item in given):
        tracer.trace(*given)
    else:
        like = next((p for p in net.parameters() if p.dtype.is_floating_point), _core.empty(0))
        batch = like.new_zeros(1, *given)
        try:
            tracer.trace(batch)
        except (RuntimeError, ValueError) as error:
            error.add_note(f"summary put a batch axis before input_shape, which gave {batch.shape}")
            raise
    result = Summary(
        tracer.rows,
        parameters=sum(p.numel() for p in net.parameters()),
        trainable=sum(p.numel() for p in net.parameters() if p.requires_grad),
        flops=sum(row.flops for row in tracer.rows),
    )
    if verbose:
        print(result)
    return result


class _Tracer:
    """Lists the calls that are worth a row, in the order in which they end."""

    def __init__(self, net: Module) -> None:
        self.net = net
        self.names = {module: name for name, module in net.named_modules()}
        self.rows: list[Row] = []
        self.calls: list[Row] = []  # Those under way, outermost first.
        self.counted: set[int] = set()

    def trace(self, *inputs: Tensor) -> None:
        # A net may draw noise in any mode, as a variational autoencoder does.
        with ExitStack() as hooks, keeping_stream(), evaluating(self.net), no_grad():
            for module in self.names:
                hooks.enter_context(module.register_forward_pre_hook(self.enter, prepend=True))
                hooks.enter_context(module.register_forward_hook(self.leave))
            self.net(*(x.clone() for x in inputs))  # A first layer may work in place.

    def enter(self, module: Module, args: Any) -> None:
        self.charge_current_call()
        self.calls.append(Row(self.names[module] or "(net)", type(module).__name__.lstrip("_"), 0))

    def leave(self, module: Module, args: Any, output: Any) -> None:
        self.charge_current_call()
        row = self.calls.pop()
        # This takes in submodules that were never called, such as a ParameterList.
        for parameter in module.parameters():
            if id(parameter) not in self.counted:
                self.counted.add(id(parameter))
                row.parameters += parameter.numel()
        row.output_shapes = list(_shapes_in(output))
        if row.parameters or row.flops or not list(module.children()):
            self.rows.append(row)

    def charge_current_call(self) -> None:
        flops = 2 * int(_core.take_multiply_adds())
        if self.calls:
            self.calls[-1].flops += flops


def _shapes_in(output: Any) -> Iterator[tuple[int, ...]]:
    if isinstance(output, Tensor):
        yield tuple(output.shape)
    elif isinstance(output, tuple | list | Mapping):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from _shapes_in(item)
