"""What one standard node makes of its inputs: types by onnx's inference, small values by its reference evaluator."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from padserve.core.schema import MAX_RANK
from padserve.models.limits import is_small
from padserve.models.onnx.tensors import from_tensor, from_type, from_value, is_elsewhere, to_type
from padserve.models.operators import Operand, shape_as_value

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_SHRINKING = frozenset({"NonZero", "Unique", "Compress"})
"""Inference cannot size their outputs, but their inputs bound them."""
_REARRANGING = frozenset(
    {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
_ELEMENTWISE = frozenset({"Add", "Cast", "Div", "Equal", "Max", "Min", "Mod", "Mul", "Neg", "Sub", "Where"})
_LEAST_LITERAL_LENGTH = {"Reshape": 1, "ConstantOfShape": 0}
"""Operators whose last input is the output's shape. Smaller entries stand for some other length."""
_FIRST_OPSET_WITH_INFERENCE = 7


def run_node(node: onnx.NodeProto, inputs: dict[str, Operand], opset: int) -> dict[str, Operand]:
    """As much as can be known of the outputs."""
    if node.op_type == "Constant" and (constant := _constant(node)):
        return {node.output[0]: constant}
    if node.op_type in ("Shape", "Size") and len(inputs) == 1:
        return {node.output[0]: _measure(node, *inputs.values())}
    outputs = _infer(node, inputs, opset)
    if outputs and node.op_type in _LEAST_LITERAL_LENGTH:
        outputs = {name: operand.completed_by(_requested_shape(node, inputs)) for name, operand in outputs.items()}
    if fault := next((operand.fault for operand in inputs.values() if operand.fault), None):
        return {name: replace(outputs.get(name, Operand()), fault=fault) for name in node.output}
    return outputs | _evaluate(node, inputs, opset) if _is_foldable(node, inputs, outputs) else outputs


def _constant(node: onnx.NodeProto) -> Operand | None:
    """The tensor that a Constant node holds. None for its other forms, which the evaluator reads."""
    for attribute in node.attribute:
        if attribute.name in ("value", "sparse_value"):
            return from_tensor(attribute.t if attribute.name == "value" else attribute.sparse_tensor)
    return None


def _measure(node: onnx.NodeProto, tensor: Operand) -> Operand:
    if node.op_type == "Size":
        known = tensor.size is not None and tensor.size < 2**63
        return from_value(np.array(tensor.size, np.int64)) if known else Operand("int64", ())
    if tensor.shape is None:
        return Operand("int64", (None,))
    ends = {attribute.name: attribute.i for attribute in node.attribute}
    return from_value(shape_as_value(tensor.shape[ends.get("start") : ends.get("end")]))


def _requested_shape(node: onnx.NodeProto, inputs: dict[str, Operand]) -> Operand:
    """The output's shape from the last input, for one that inference ignores as partly open: `[batch, 56, 96]`."""
    request = inputs.get(node.input[-1], Operand())
    if request.value is None or request.value.ndim != 1 or request.dtype != "int64" or len(request.value) > MAX_RANK:
        return Operand()
    least = _LEAST_LITERAL_LENGTH[node.op_type]
    return Operand(shape=tuple(n if n is not None and n >= least else None for n in request.value.tolist()))


def _infer(node: onnx.NodeProto, inputs: dict[str, Operand], opset: int) -> dict[str, Operand]:
    constants = {name: operand.constant for name, operand in inputs.items()}
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
        if not schema.has_type_and_shape_inference_function:
            opset = max(opset, _FIRST_OPSET_WITH_INFERENCE)
            schema = onnx.defs.get_schema(node.op_type, opset)
        types = onnx.shape_inference.infer_node_outputs(
            schema,
            node,
            {name: to_type(operand) for name, operand in inputs.items()},
            {name: onnx.numpy_helper.from_array(value) for name, value in constants.items() if value is not None},
            opset_imports=[onnx.helper.make_opsetid("", opset)],
        )
    except Exception:  # onnx raises all kinds for a node that it does not know or cannot make sense of.
        return {}
    return {name: from_type(inferred) for name, inferred in types.items()}


def _is_foldable(node: onnx.NodeProto, inputs: dict[str, Operand], outputs: dict[str, Operand]) -> bool:
    """Results are sized before they are made, so that no chain of constants can blow up."""
    return (
        bool(outputs)
        and all(operand.value is not None and operand.dtype != "string" for operand in inputs.values())
        and not node.op_type.startswith(_RANDOM)
        and not any(is_elsewhere(attribute.t) for attribute in node.attribute)
        and (node.op_type in _SHRINKING or all(is_small(operand.shape) for operand in outputs.values()))
    )


def _evaluate(node: onnx.NodeProto, inputs: dict[str, Operand], opset: int) -> dict[str, Operand]:
    values: dict[str, Any] = {name: operand.value for name, operand in inputs.items()}
    try:
        # In a graph, since the evaluator runs a bare node in the newest opset whatever it is told.
        graph = onnx.GraphProto(node=[node], output=[onnx.ValueInfoProto(name=name) for name in node.output])
        evaluator = ReferenceEvaluator(graph, opsets={"": opset})
        with np.errstate(all="ignore"):
            results: Any = evaluator.run(None, {name: np.asarray(value) for name, value in values.items()})
        if any(map(np.ma.is_masked, values.values())):
            masks = _unknown_elements(node, evaluator, values)
            results = [
                np.ma.MaskedArray(result, np.broadcast_to(mask, np.shape(result)))
                for result, mask in zip(results, masks, strict=True)
            ]
        outputs = {name: from_value(np.asanyarray(result)) for name, result in zip(node.output, results, strict=True)}
    except Exception:  # As for inference.
        return {}
    return {name: operand for name, operand in outputs.items() if is_small(operand.shape)}


def _unknown_elements(node: onnx.NodeProto, evaluator: ReferenceEvaluator, values: dict[str, Any]) -> Any:
    """For each output, the elements that depend on an open length."""
    masks = {name: np.ma.getmaskarray(value) for name, value in values.items()}
    if node.op_type in _ELEMENTWISE:
        return [np.any(np.broadcast_arrays(*masks.values()), axis=0)]
    moved = list(node.input) if node.op_type == "Concat" else [node.input[0]]
    steering = {name: values[name] for name in node.input[len(moved) :] if name}
    if node.op_type not in _REARRANGING or any(map(np.ma.is_masked, steering.values())):
        raise ValueError("the result depends on an open length")
    return evaluator.run(None, masks | {name: np.asarray(value) for name, value in steering.items()})
