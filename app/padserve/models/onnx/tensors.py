"""ONNX's tensors and types as operands, and back."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto, TypeProto

from padserve.core.dtypes import Array
from padserve.models.limits import MAX_TENSOR_RANK, is_small
from padserve.models.operators import Operand

_DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data", "string_data")
_TYPE_NAMES = {
    code: "string" if code == TensorProto.STRING else onnx.helper.tensor_dtype_to_np_dtype(code).name
    for code in onnx.helper.get_all_tensor_dtypes()
}
_TYPE_CODES = {name: code for code, name in _TYPE_NAMES.items()}


def drop_unless_small(tensor: TensorProto | SparseTensorProto) -> None:
    """Empties a large or external tensor, and marks it as external. Its path goes too, so nothing can open it."""
    for part in [tensor] if isinstance(tensor, TensorProto) else [tensor.values, tensor.indices]:
        if part.data_location == TensorProto.EXTERNAL or not is_small(_stored_shape(part)):
            for field in (*_DATA_FIELDS, "external_data"):
                part.ClearField(field)
            part.data_location = TensorProto.EXTERNAL


def is_elsewhere(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def _stored_shape(tensor: TensorProto | SparseTensorProto) -> tuple[int, ...] | None:
    return tuple(tensor.dims) if len(tensor.dims) <= MAX_TENSOR_RANK and min(tensor.dims, default=0) >= 0 else None


def from_tensor(tensor: TensorProto | SparseTensorProto) -> Operand:
    parts = [tensor] if isinstance(tensor, TensorProto) else [tensor.values, tensor.indices]
    operand = Operand(_TYPE_NAMES.get(parts[0].data_type), _stored_shape(tensor))
    if any(map(is_elsewhere, parts)) or not is_small(operand.shape):
        return operand
    try:
        arrays = [onnx.numpy_helper.to_array(part) for part in parts]
        return replace(operand, value=arrays[0] if len(arrays) == 1 else _densify(tuple(tensor.dims), *arrays))
    except (LookupError, TypeError, ValueError):
        expected = f"{operand.dtype or 'an unknown type'} of shape {list(tensor.dims)}"
        return replace(operand, fault=f"the buffer of a constant is too small or too large for {expected}")


def _densify(shape: tuple[int, ...], values: Array, indices: Array) -> Array:
    dense = np.zeros(shape, values.dtype)
    np.put(dense, indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape), values)
    return dense


def from_value(value: Array) -> Operand:
    return Operand("string" if value.dtype.kind in "OSU" else value.dtype.name, value.shape, value)


def from_type(declared: TypeProto) -> Operand:
    """Sequences, maps and optionals stay unknown."""
    tensor = declared.tensor_type
    if not tensor.HasField("shape") or len(tensor.shape.dim) > MAX_TENSOR_RANK:
        return Operand(_TYPE_NAMES.get(tensor.elem_type))
    shape = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    return Operand(_TYPE_NAMES.get(tensor.elem_type), tuple(shape))


def to_type(operand: Operand) -> TypeProto:
    return onnx.helper.make_tensor_type_proto(_TYPE_CODES.get(operand.dtype or "", 0), operand.shape)
