"""The tensors and operators of a TFLite file, with every index checked."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from padserve.core.dtypes import DTYPES, Array
from padserve.core.quantization import Quantization
from padserve.errors import InvalidRequest
from padserve.models.limits import MAX_FOLDS, MAX_NAME_LENGTH, MAX_SCALES, MAX_TENSOR_RANK, check_count, is_small
from padserve.models.operators import Operand, Shape, blaming
from padserve.models.tflite.bounds import check_bounds
from padserve.models.tflite.flatbuffer import Flatbuffer
from padserve.models.tflite.index import OperatorIndex

_NAME_SLOT = 10
"""Where Tensor.name is in its vtable."""
# Types from 19 on are newer than the schema in the tflite package.
_TYPE_NAMES = {19: "int2", 20: "uint4", 21: "float8_e4m3fn", 22: "float8_e5m2"} | {
    code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()
}


def _check_index(index: int, count: int, thing: str) -> int:
    if not 0 <= index < count:
        raise InvalidRequest(f"{thing} index {index} points nowhere: there are {count} {thing}s")
    return index


class ModelFile:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data = data
        self._scales_read = self._folds = 0
        file = Flatbuffer(data)
        check_bounds(file)
        self.index = OperatorIndex(file)
        self._model = tflite.Model.GetRootAs(data)

    def subgraph(self, index: int) -> "Subgraph":
        return Subgraph(self, self._model.Subgraphs(index), index)

    def buffer(self, index: int) -> Array | None:
        """A view of the bytes; None if there are none. Buffer 0 is empty by definition."""
        if index == 0:
            return None
        buffer = self._model.Buffers(_check_index(index, self._model.BuffersLength(), "buffer"))
        if buffer.Offset() > 1 and buffer.Size():
            return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer.DataLength() else None

    def count_folds(self, count: int) -> None:
        self._folds += count
        check_count(self._folds, MAX_FOLDS, "tensors that lead to the inputs of its pads")

    def count_scales(self, count: int) -> None:
        self._scales_read += count
        check_count(self._scales_read, MAX_SCALES, "quantization scales around its pad operators")


class Subgraph:
    def __init__(self, file: ModelFile, table: Any, index: int) -> None:
        self.file, self.index, self._table = file, index, table

    def operator(self, position: int) -> Any:
        return self._table.Operators(position)

    def name(self, index: int) -> str:
        """Empty if the tensor has none, or does not exist."""
        if not 0 <= index < self._table.TensorsLength():
            return ""
        table = self._table.Tensors(index)._tab
        # Name() would copy all of a name of any length, for each operator that shares it.
        if not (field := table.Offset(_NAME_SLOT)):
            return ""
        start, length = table.Vector(field), min(table.VectorLen(field), MAX_NAME_LENGTH)
        return bytes(table.Bytes[start : start + length]).decode(errors="replace")

    def operand(self, index: int) -> Operand:
        """The tensor, with its value if the file holds a small one."""
        tensor = self._tensor(index)
        operand = Operand(_TYPE_NAMES.get(tensor.Type(), f"type {tensor.Type()}"), _shape(tensor))
        data = self.file.buffer(tensor.Buffer())
        dtype = DTYPES.get(operand.dtype or "")
        if (data is None and operand.size != 0) or dtype is None or tensor.Sparsity() is not None:
            return operand
        shape = _lengths(tensor.ShapeLength(), tensor.Shape)
        needed, held = math.prod(shape) * dtype.numpy.itemsize, 0 if data is None else len(data)
        if held < needed or min(shape, default=0) < 0:
            raise InvalidRequest(
                f"the buffer of tensor {index} is too small: it has {held} bytes, "
                f"and {dtype.name} of shape {list(shape)} needs {abs(needed)}"
            )
        if not is_small(shape):
            return replace(operand, shape=shape)
        value = np.frombuffer(b"" if data is None else data[:needed].tobytes(), dtype.numpy).reshape(shape)
        return replace(operand, shape=shape, value=value)

    def quantization(self, index: int) -> dict[str, Any] | None:
        """As a request spells it, except that `zero_point` is a list if the channels differ in it."""
        tensor = self._tensor(index)
        table, dtype = tensor.Quantization(), DTYPES.get(_TYPE_NAMES.get(tensor.Type(), ""))
        if table is None or not table.ScaleLength() or dtype is None or not dtype.is_integer:
            return None
        self.file.count_scales(max(table.ScaleLength(), table.ZeroPointLength()))
        scales = table.ScaleAsNumpy().tolist()
        if not all(0 < scale < math.inf for scale in scales):  # Converters write 0 for "not quantized".
            return None
        zero_points = table.ZeroPointAsNumpy().tolist() if table.ZeroPointLength() else [0]
        fields: Any = {"scale": scales, "axis": table.QuantizedDimension()} if len(scales) > 1 else {"scale": scales[0]}
        quantization = Quantization.model_construct(**fields, zero_point=zero_points[0])
        shape = _shape(tensor)
        with blaming(f"tensor {index}"):
            quantization.check(dtype, tuple(-1 if n is None else n for n in shape or (None,) * MAX_TENSOR_RANK))
        return quantization.to_json() | ({"zero_point": zero_points} if len(set(zero_points)) > 1 else {})

    def _tensor(self, index: int) -> Any:
        return self._table.Tensors(_check_index(index, self._table.TensorsLength(), "tensor"))


def _lengths(rank: int, length: Any) -> tuple[int, ...]:
    if rank > MAX_TENSOR_RANK:
        raise InvalidRequest(f"a tensor has rank {rank}")
    return tuple(map(length, range(rank)))


def _shape(tensor: Any) -> Shape | None:
    """An empty shape is a scalar's only with `has_rank`; converters also write it for a rank that they do not know."""
    lengths = _lengths(tensor.ShapeSignatureLength(), tensor.ShapeSignature) or _lengths(
        tensor.ShapeLength(), tensor.Shape
    )
    return tuple(None if length < 0 else length for length in lengths) if lengths or tensor.HasRank() else None
