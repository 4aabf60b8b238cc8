"""Works out the tensors that a TFLite subgraph computes from constants."""

from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from padserve.core.dtypes import DTYPES, DType
from padserve.core.quantization import Quantization
from padserve.errors import PadError
from padserve.models.limits import MAX_CONSTANT_ELEMENTS
from padserve.models.operators import Operand, shape_as_value
from padserve.models.tflite.graph import Subgraph
from padserve.models.tflite.index import MAX_OPERANDS
from padserve.models.tflite.kernels import KERNELS, REARRANGING

_FROM_SHAPE = frozenset({"SHAPE", "RANK"})
_FOLDED = KERNELS.keys() | _FROM_SHAPE | {"QUANTIZE", "DEQUANTIZE"}
_Producer = tuple[str, Any]
"""An operator's kind and its table."""


class Constants:
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        self._operands: dict[int, Operand] = {}

    def operand(self, index: int) -> Operand:
        """The tensor, with its value if that is known before the model runs."""
        # An explicit stack, as a chain may be longer than Python's. A tensor met again in a cycle has no value yet.
        pending: list[tuple[int, _Producer | None]] = [(index, None)]
        while pending:
            tensor, ready = pending.pop()
            if ready:
                self._fold(tensor, *ready)
            elif tensor not in self._operands:
                self._operands[tensor] = self.subgraph.operand(tensor)
                if self._operands[tensor].value is None and (producer := self._producer(tensor)):
                    kind, operator = producer
                    pending.append((tensor, producer))
                    if kind not in _FROM_SHAPE:
                        pending.extend((source, None) for source in _inputs(operator))
                    self.subgraph.file.count_folds(1 + operator.InputsLength())
        return self._operands[index]

    def _producer(self, tensor: int) -> _Producer | None:
        place = self.subgraph.file.index.producer(self.subgraph.index, tensor)
        if place is None or place.kind not in _FOLDED:
            return None
        operator = self.subgraph.operator(place.position)
        return (place.kind, operator) if 0 < operator.InputsLength() <= MAX_OPERANDS else None

    def _fold(self, index: int, kind: str, operator: Any) -> None:
        operand = self._operands[index]
        if (dtype := DTYPES.get(operand.dtype or "")) is None:
            return
        try:
            with np.errstate(all="ignore"):
                result = self._run(kind, operator, index)
                if isinstance(result, list):
                    result = result[operator.OutputsAsNumpy().tolist().index(index)]
                if result is None or np.size(result) > MAX_CONSTANT_ELEMENTS:
                    return
                value = np.ma.asarray(result).astype(dtype.numpy)
        except PadError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return  # The inputs or options make no sense, or are known only in part.
        self._operands[index] = replace(operand, shape=value.shape, value=value)

    def _run(self, kind: str, operator: Any, output: int) -> Any:
        sources = _inputs(operator)
        if kind in _FROM_SHAPE:
            shape = self.subgraph.operand(sources[0]).shape
            return None if shape is None else shape_as_value(shape) if kind == "SHAPE" else len(shape)
        values = [self._operands[source].value for source in sources]
        if any(value is None for value in values):
            return None
        inputs: list[Any] = [np.ma.asarray(value) for value in values]
        given, wanted = self.subgraph.quantization(sources[0]), self.subgraph.quantization(output)
        if kind in ("QUANTIZE", "DEQUANTIZE"):
            return _requantize(inputs[0], given, wanted, DTYPES[self._operands[output].dtype or ""])
        if (given or wanted) and kind not in REARRANGING:
            return None
        kernel = KERNELS[kind]
        return kernel.run(read_options(operator, kernel.options), *inputs)


def _requantize(tensor: Any, given: dict[str, Any] | None, wanted: dict[str, Any] | None, dtype: DType) -> Any:
    """Only a pad value is ever quantized, so `wanted` is for one element."""
    if np.ma.is_masked(tensor) or "axis" in (given or {}) or (wanted and ("axis" in wanted or tensor.size != 1)):
        return None
    real = tensor if given is None else (tensor.astype(np.int64) - given["zero_point"]) * given["scale"]
    return real if wanted is None else np.full(tensor.shape, Quantization.parse(wanted).quantize(real.item(), dtype))


def _inputs(operator: Any) -> list[int]:
    return [index for index in operator.InputsAsNumpy().tolist() if index != -1]


def read_options(operator: Any, kind: Any) -> Any:
    """The operator's options, if it has them and they are of this class."""
    table = operator.BuiltinOptions()
    if kind is None or table is None or operator.BuiltinOptionsType() != getattr(tflite.BuiltinOptions, kind.__name__):
        return None
    options = kind()
    options.Init(table.Bytes, table.Pos)
    return options
