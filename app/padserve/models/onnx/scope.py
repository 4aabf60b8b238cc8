"""The names of an ONNX graph or function call, each worked out when it is first asked for.

Working on demand spares the nodes that no pad depends on, and does not need the nodes to be sorted.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from padserve.models.limits import is_small
from padserve.models.onnx.file import ModelFile, as_text, is_standard, read_opsets, subgraphs
from padserve.models.onnx.nodes import run_node
from padserve.models.onnx.tensors import from_tensor, from_type
from padserve.models.operators import Operand

_UNKNOWN = Operand()


@dataclass(frozen=True)
class Call:
    """What a function's body shares with its subgraphs. The main graph is a call with no arguments."""

    opset: int
    caller: "Scope | None" = None
    arguments: Mapping[str, str] = field(default_factory=dict)
    """The caller's name for each input; empty for one that it leaves out."""
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)


class Scope:
    def __init__(
        self, file: ModelFile, body: onnx.GraphProto | onnx.FunctionProto, call: Call, outer: "Scope | None" = None
    ) -> None:
        self.file, self.call, self.nodes, self._outer = file, call, body.node, outer
        self._producers = {name: index for index, node in enumerate(body.node) for name in node.output if name}
        self._declared = {entry.name: entry.type for entry in body.value_info}
        self._stored: dict[str, Any] = {}
        self._inputs: dict[str, str] = {}
        """Each input, with the outer name whose element type it has."""
        self._operands: dict[str, Operand] = {}
        self._inner: dict[int, list[tuple[str, Scope]]] = {}
        if isinstance(body, onnx.FunctionProto):
            self._outputs = list(body.output)
            return
        self._outputs = [entry.name for entry in body.output]
        self._inputs = {entry.name: "" for entry in body.input}
        self._declared |= {entry.name: entry.type for entry in (*body.output, *body.input) if entry.HasField("type")}
        # An initializer that is also an input is a default, which holds unless a caller overrides it.
        self._stored = {tensor.name: tensor for tensor in body.initializer}
        self._stored |= {tensor.values.name: tensor for tensor in body.sparse_initializer}

    def defines(self, name: str) -> bool:
        return self._owner(name) is not None

    def declared(self, name: str) -> Operand:
        return from_type(self._declared[name]) if name in self._declared else _UNKNOWN

    def operand(self, name: str) -> Operand:
        owner = self._owner(name)
        if owner is not self:
            return owner.operand(name) if owner else _UNKNOWN
        if name not in self._operands:
            self._operands[name] = declared = self.declared(name)  # What a cycle finds.
            if name in self._stored:
                self._operands[name] = from_tensor(self._stored[name])
            elif name in self._inputs:
                if declared.dtype is None and self._outer:
                    self._operands[name] = replace(declared, dtype=self._outer.operand(self._inputs[name]).dtype)
            elif name not in self._producers:
                assert self.call.caller is not None
                self._operands[name] = self.call.caller.operand(self.call.arguments[name]).completed_by(declared)
            elif declared.dtype is None or declared.size is None or is_small(declared.shape):
                for output, operand in self._run(self._producers[name]).items():
                    self._operands[output] = operand.completed_by(self.declared(output))
        return self._operands[name]

    def node(self, index: int) -> onnx.NodeProto:
        """The node as this call has it: with the caller's attributes, and without the inputs that it left out."""
        node: onnx.NodeProto = self.nodes[index]
        if self.call.caller is None and node.domain != "ai.onnx":
            return node
        bound = onnx.NodeProto()
        bound.CopyFrom(node)
        if is_standard(node):
            bound.domain = ""
        for position, name in enumerate(node.input):
            if self.call.arguments.get(name) == "":
                bound.input[position] = ""
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name and attribute.ref_attr_name in self.call.attributes:
                bound.attribute[position].CopyFrom(self.call.attributes[attribute.ref_attr_name])
                bound.attribute[position].name = as_text(attribute.name)
            elif attribute.ref_attr_name:
                del bound.attribute[position]
        return bound

    def inner(self, index: int) -> list[tuple[str, "Scope"]]:
        """The body of the function that a node calls, or its subgraphs, each with its attribute's name."""
        if index not in self._inner:
            node = self.node(index)
            if (function := self.file.function(self.nodes[index])) is not None:
                self._inner[index] = [("", Scope(self.file, function, self._call(node, function)))]
            else:
                self._inner[index] = [(name, self._enter(node, graph)) for name, graph in subgraphs(node)]
        return self._inner[index]

    def branch_taken(self, index: int) -> str | None:
        """For an If whose condition is constant, the name of the branch that runs."""
        node = self.nodes[index]
        condition = self.operand(node.input[0]).constant if node.op_type == "If" and node.input else None
        if condition is None or condition.size != 1:
            return None
        return "then_branch" if condition.item() else "else_branch"

    def _owner(self, name: str) -> "Scope | None":
        if name in self._producers or name in self._stored or name in self._inputs:
            return self
        if self._outer:
            return self._outer._owner(name)
        return self if name in self.call.arguments else None

    def _call(self, node: onnx.NodeProto, function: onnx.FunctionProto) -> Call:
        return Call(
            read_opsets(function.opset_import).get("", self.call.opset),
            self,
            dict.fromkeys(function.input, "") | dict(zip(function.input, node.input, strict=False)),
            {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)},
        )

    def _enter(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> "Scope":
        scope = Scope(self.file, graph, self.call, self)
        if node.op_type in ("Loop", "Scan"):
            scope._inputs |= dict(zip(reversed(list(scope._inputs)), reversed(node.input), strict=False))
        return scope

    def _run(self, index: int) -> dict[str, Operand]:
        node = self.node(index)
        if node.op_type == "If" or self.file.function(self.nodes[index]) is not None:
            taken = self.branch_taken(index)
            bodies = [scope for name, scope in self.inner(index) if taken in (None, name)]
            results = [[body.operand(name) for name in body._outputs] for body in bodies]
            return {name: _common(*each) for name, *each in zip(node.output, *results, strict=False) if each}
        if not is_standard(node) or subgraphs(node):
            return {}
        if node.op_type == "Pad":
            for attribute in node.attribute:
                if attribute.name == "paddings":  # Opset 1 has no inference, so a later one's is used.
                    attribute.name = "pads"
        return run_node(node, {name: self.operand(name) for name in node.input if name}, self.call.opset)


def _common(first: Operand, *others: Operand) -> Operand:
    """What holds whichever branch runs."""
    for other in others:
        ours, theirs = first.constant, other.constant
        if ours is not None and theirs is not None and np.array_equal(ours, theirs):
            continue
        shape = None
        if first.shape is not None and other.shape is not None and len(first.shape) == len(other.shape):
            shape = tuple(one if one == two else None for one, two in zip(first.shape, other.shape, strict=True))
        first = Operand(first.dtype or other.dtype, shape)
    return first
