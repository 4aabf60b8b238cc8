"""The Pad nodes of an ONNX file. This runs in the child process: see process.py."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from padserve.core.dtypes import DTYPES
from padserve.core.plan import Mode
from padserve.errors import InvalidRequest
from padserve.models.limits import is_small
from padserve.models.onnx.file import ModelFile, as_text, is_standard, subgraphs
from padserve.models.onnx.scope import Call, Scope
from padserve.models.onnx.tensors import from_value
from padserve.models.operators import Operand, PadOperator, blaming, check_arity

_MODES: dict[bytes, Mode] = {b"constant": "constant", b"reflect": "reflect", b"edge": "edge", b"wrap": "wrap"}
_PADS_AS_INPUT, _AXES_AS_INPUT = 11, 18
"""The opsets that brought them."""


def read_pads(data: bytes) -> list[dict[str, Any]]:
    file = ModelFile(data)
    return list(_walk(Scope(file, file.graph, Call(file.opsets.get("", 0))), ())) if file.pad_count else []


def _walk(scope: Scope, branches: tuple[tuple[Scope, int, str], ...]) -> Iterator[dict[str, Any]]:
    """`branches` are the subgraphs that lead here: each node's scope and index, and the attribute's name."""
    for index, node in enumerate(scope.nodes):
        function = scope.file.function(node)
        if function is None and node.op_type == "Pad" and is_standard(node):
            name = as_text(node.name or next(iter(node.output), ""))
            with blaming(f"Pad {name!r} (node {index})"):
                can_run = all(outer.branch_taken(at) in (None, branch) for outer, at, branch in branches)
                pad = _read(scope, scope.node(index), name)
                # Exporters write a branch for each rank. One that never runs need not suit the tensor at hand.
                yield (pad if can_run else replace(pad, input=Operand(pad.input.dtype))).to_json()
        elif subgraphs(node) or (function is not None and scope.file.has_pads(function)):
            for branch, inner in scope.inner(index):
                yield from _walk(inner, (*branches, (scope, index, branch)))


def _read(scope: Scope, node: onnx.NodeProto, name: str) -> PadOperator:
    opset = scope.call.opset
    if opset < 1:
        raise InvalidRequest("the file imports no version of the standard opset")
    names = list(node.input)
    while names and not names[-1]:
        names.pop()
    least, most = (1, 1) if opset < _PADS_AS_INPUT else (2, 3) if opset < _AXES_AS_INPUT else (2, 4)
    check_arity(f"inputs in opset {opset}", len(names), least, most)
    check_arity("outputs", len(node.output), 1, 1)
    for position, source in enumerate(names):
        if (source or position < least) and not scope.defines(source):
            raise InvalidRequest(f"input {position}, {as_text(source)!r}, points nowhere: no tensor has that name")
    tensor, pads, value, axes = [scope.operand(source) if source else None for source in (*names, "", "", "")[:4]]
    assert tensor is not None
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if pads is None:
        pads, value = _from_attributes(attributes, tensor)
    mode = attributes["mode"].s if "mode" in attributes else b"constant"
    if mode not in _MODES:
        raise InvalidRequest(f"mode {as_text(mode[:40])!r} is none of {', '.join(_MODES.values())}")
    output = scope.declared(node.output[0])
    return PadOperator("Pad", name, "onnx", _MODES[mode], tensor, output, _flat(pads), value, axes and _flat(axes))


def _from_attributes(attributes: dict[str, onnx.AttributeProto], tensor: Operand) -> tuple[Operand, Operand | None]:
    amounts = attributes.get("pads", attributes.get("paddings"))
    if amounts is None or not is_small((len(amounts.ints),)):
        raise InvalidRequest("the pads attribute is missing, or far too long for any rank")
    pads = from_value(np.array(amounts.ints, np.int64))
    if "value" not in attributes:
        return pads, None
    value, dtype = np.array(attributes["value"].f), DTYPES.get(tensor.dtype or "")
    with np.errstate(over="ignore"):  # The attribute is a float32 whatever the tensor's type: 1e30 is float16's inf.
        return pads, from_value(value.astype(dtype.numpy) if dtype and dtype.is_float else value)


def _flat(operand: Operand) -> Operand:
    """Runtimes also take a row of amounts, `[1, 2 * rank]`."""
    return operand if operand.value is None else replace(operand, value=operand.value.ravel())
