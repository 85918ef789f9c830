"""Turns a traced graph into an ONNX model."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx import helper, numpy_helper

import fuselet
from fuselet._core import Tensor
from fuselet.export.idioms import idiom
from fuselet.export.layers import LAYERS
from fuselet.export.primitives import primitive
from fuselet.export.tracing import ExportError, Graph, Node, Varying
from fuselet.export.writer import Call, Writer, numpy_type, onnx_type

OPSET = 20
_MAX_BYTES = (1 << 31) - (1 << 24)  # Protocol buffers end at 2 GiB, and the nodes need some of that.


def to_onnx(
    graph: Graph, title: str, input_names: Sequence[str] | None, output_names: Sequence[str] | None
) -> onnx.ModelProto:
    usual = ["input"] if len(graph.inputs) == 1 else [f"input_{i}" for i in range(len(graph.inputs))]
    inputs = _named("input", graph.inputs, input_names or usual)
    outputs = _named("output", list(graph.outputs.values()), output_names or list(map(str, graph.outputs)))
    if shared := inputs.keys() & outputs.keys():
        raise ValueError(f"export_onnx: {shared.pop()!r} names both an input and an output")
    writer = Writer([*inputs, *outputs])
    for name, node in inputs.items():
        writer.names[node] = name
        if not writer.batch and Varying(1) in node.shape:
            axis = node.shape.index(Varying(1))
            writer.batch = writer.op("Shape", name, start=axis, end=axis + 1)

    # Every node is written, and an idiom reaches back past some. Only a failure that is still needed counts.
    failures: dict[str, ExportError] = {}
    for node in graph.nodes:
        if node.op not in ("constant", "placeholder"):
            try:
                writer.names[node] = _written(writer, node)
            except ExportError as error:
                writer.names[node] = writer.fresh_name("failed")
                failures[writer.names[node]] = error
    for name, node in outputs.items():
        writer.calls.append(Call("Identity", [writer.name_of(node)], [name], {}))
    calls, needed = _needed(writer.calls, set(outputs))
    for name, failure in failures.items():
        if name in needed:
            raise failure

    body = helper.make_graph(
        [
            helper.make_node(call.op, call.inputs, call.outputs, call.outputs[0], **call.attributes)
            for call in calls
        ],
        title,
        [_declared(name, node) for name, node in inputs.items()],
        [_declared(name, node) for name, node in outputs.items()],
        _initializers(writer, needed),
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model_gen_version(
        body, opset_imports=opsets, producer_name="fuselet", producer_version=fuselet.__version__
    )


def _named(role: str, nodes: list[Node], names: Sequence[str]) -> dict[str, Node]:
    if isinstance(names, str) or len(set(names)) != len(names) or len(names) != len(nodes):
        raise ValueError(
            f"export_onnx: expected a list of {len(nodes)} distinct {role} names, but got {names!r}"
        )
    return dict(zip(names, nodes, strict=True))


def _written(writer: Writer, node: Node) -> str:
    numpy_type(node.value.dtype)
    if node.layer and (name := LAYERS[type(node.layer[0])](writer, *node.layer)):
        return name
    return idiom(writer, node) or primitive(writer, node)


def _needed(calls: list[Call], names: set[str]) -> tuple[list[Call], set[str]]:
    kept = []
    for call in reversed(calls):
        if names.intersection(call.outputs):
            kept.append(call)
            names.update(call.inputs)
    return kept[::-1], names


def _initializers(writer: Writer, needed: set[str]) -> list[onnx.TensorProto]:
    values = {name: value for name, value in writer.constants.items() if name in needed}
    tensors = [value for value in values.values() if isinstance(value, Tensor)]
    if (size := sum(x.numel() * numpy_type(x.dtype).itemsize for x in tensors)) > _MAX_BYTES:
        raise ExportError(f"the weights take {size} bytes, and one ONNX file holds 2 GiB")
    return [
        numpy_helper.from_array(value.cpu().numpy() if isinstance(value, Tensor) else value, name)
        for name, value in values.items()
    ]


def _declared(name: str, node: Node) -> onnx.ValueInfoProto:
    shape = [
        size if isinstance(size, int) else "batch" if size == Varying(1) else None for size in node.shape
    ]
    return helper.make_tensor_value_info(name, onnx_type(node.value.dtype), shape)
