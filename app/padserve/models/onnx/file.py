"""Parses an ONNX file, measures it, and drops its weights."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from padserve.errors import InvalidRequest, MalformedBody
from padserve.models.limits import MAX_GRAPH_ITEMS, MAX_NAME_LENGTH, MAX_PAD_OPERATORS, check_count
from padserve.models.onnx.tensors import drop_unless_small

_FIRST_IR_WITH_OPSETS = 3
_MAX_CALL_DEPTH = 100


def as_text(name: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return (name.decode(errors="replace") if isinstance(name, bytes) else name)[:MAX_NAME_LENGTH]


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def subgraphs(node: onnx.NodeProto) -> list[tuple[str, onnx.GraphProto]]:
    """The graphs in a node's attributes, each with its attribute's name."""
    return [
        (attribute.name, graph)
        for attribute in node.attribute
        for graph in ([attribute.g] if attribute.HasField("g") else attribute.graphs)
    ]


class _Census(NamedTuple):
    nodes: int
    pads: int


class ModelFile:
    def __init__(self, data: bytes) -> None:
        model = _parse(data)
        self.opsets = read_opsets(model.opset_import) or {"": 1}
        check_count(len(model.functions), MAX_GRAPH_ITEMS, "functions")
        self._functions = {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}
        self._counted: dict[int, _Census] = {}
        self.pad_count = self._count_graph(model.graph, 0).pads
        check_count(self.pad_count, MAX_PAD_OPERATORS, "pad operators")
        self.graph = _with_inferred_shapes(model).graph if self.pad_count else model.graph

    def function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        """The model's own function that the node calls."""
        return self._functions.get((node.domain, node.op_type, node.overload)) if self._functions else None

    def has_pads(self, function: onnx.FunctionProto) -> bool:
        return self._count_function(function, 0).pads > 0

    def _count_graph(self, graph: onnx.GraphProto, depth: int) -> _Census:
        for items in (graph.initializer, graph.sparse_initializer, graph.input, graph.output, graph.value_info):
            check_count(len(items), MAX_GRAPH_ITEMS, "tensors")
        for tensor in (*graph.initializer, *graph.sparse_initializer):
            drop_unless_small(tensor)
        return self._count_nodes(graph.node, depth)

    def _count_function(self, function: onnx.FunctionProto, depth: int) -> _Census:
        if depth > _MAX_CALL_DEPTH:
            raise InvalidRequest(f"function {function.name[:80]!r} calls itself, or is {_MAX_CALL_DEPTH} calls deep")
        if id(function) not in self._counted:
            _drop_large_attributes(function.attribute_proto)
            self._counted[id(function)] = self._count_nodes(function.node, depth + 1)
        return self._counted[id(function)]

    def _count_nodes(self, nodes: Any, depth: int) -> _Census:
        """Counts them with their subgraphs, and with a function's nodes at each call. Drops large attributes."""
        count, pads = len(nodes), 0
        check_count(count, MAX_GRAPH_ITEMS, "nodes")
        for node in nodes:
            inner = []
            if node.attribute:
                _drop_large_attributes(node.attribute)
                inner = [self._count_graph(graph, depth) for _, graph in subgraphs(node)]
            if (function := self.function(node)) is not None:
                inner.append(self._count_function(function, depth))
            elif node.op_type == "Pad" and is_standard(node):
                pads += 1
            for census in inner:
                count, pads = count + 1 + census.nodes, pads + census.pads
                check_count(count, MAX_GRAPH_ITEMS, "nodes")
        return _Census(count, pads)


def _drop_large_attributes(attributes: Any) -> None:
    check_count(len(attributes), MAX_GRAPH_ITEMS, "attributes on a node")
    for attribute in attributes:
        for field in ("t", "sparse_tensor"):
            if attribute.HasField(field):
                drop_unless_small(getattr(attribute, field))


def _parse(data: bytes) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if "alloc" in str(error):
            raise MemoryError from None
        raise MalformedBody(
            "the file is not a TFLite model, and as an ONNX model it is cut short, damaged or nested too deeply"
        ) from None
    if not model.HasField("graph"):
        raise MalformedBody("the file is not a TFLite model, and as an ONNX model it has no graph")
    if not model.opset_import and model.ir_version >= _FIRST_IR_WITH_OPSETS:
        raise MalformedBody("the ONNX file is cut short or damaged: it names no opset")
    return model


def _with_inferred_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx's own pass carries open lengths through reshapes and types into loops, but stops at computed constants."""
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except Exception:  # Each node gets another try, on its own.
        return model
