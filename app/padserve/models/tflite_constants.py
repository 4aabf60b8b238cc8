"""Works out the tensors that a TFLite subgraph computes from constants."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import tflite

from padserve.core.dtypes import DTYPES, DType
from padserve.core.quantization import Quantization
from padserve.errors import PadError
from padserve.models.limits import MAX_CONSTANT_ELEMENTS, MAX_FOLDS, check_count
from padserve.models.operators import Operand, shape_as_value
from padserve.models.tflite_graph import Subgraph
from padserve.models.tflite_kernels import KERNELS, REARRANGING

_FROM_SHAPE = frozenset({"SHAPE", "RANK"})
_FOLDED = KERNELS.keys() | _FROM_SHAPE | {"QUANTIZE", "DEQUANTIZE"}
_MAX_OPERANDS = 16


class Constants:
    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph
        self._operands: dict[int, Operand] = {}

    def operand(self, index: int) -> Operand:
        """The tensor, with its value if that is known before the model runs."""
        # An explicit stack, as a chain may be longer than Python's. A tensor met again in a cycle has no value yet.
        pending = [(index, False)]
        while pending:
            tensor, inputs_done = pending.pop()
            if inputs_done:
                self._fold(tensor)
            elif tensor not in self._operands:
                self._operands[tensor] = self._subgraph.operand(tensor)
                if self._operands[tensor].value is None and tensor in self._producers:
                    kind, operator = self._producers[tensor]
                    pending.append((tensor, True))
                    if kind not in _FROM_SHAPE:
                        pending.extend((source, False) for source in _inputs(operator))
                    self._subgraph.file.folds += 1 + operator.InputsLength()
                    check_count(self._subgraph.file.folds, MAX_FOLDS, "tensors that lead to the inputs of its pads")
        return self._operands[index]

    @cached_property
    def _producers(self) -> dict[int, tuple[str, Any]]:
        return {
            output: (kind, operator)
            for kind, operator in self._subgraph.operators()
            if kind in _FOLDED and 0 < operator.InputsLength() <= _MAX_OPERANDS >= operator.OutputsLength() > 0
            for output in operator.OutputsAsNumpy().tolist()
        }

    def _fold(self, index: int) -> None:
        operand, (kind, operator) = self._operands[index], self._producers[index]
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
            shape = self._subgraph.operand(sources[0]).shape
            return None if shape is None else shape_as_value(shape) if kind == "SHAPE" else len(shape)
        values = [self._operands[source].value for source in sources]
        if any(value is None for value in values):
            return None
        inputs: list[Any] = [np.ma.asarray(value) for value in values]
        given, wanted = self._subgraph.quantization(sources[0]), self._subgraph.quantization(output)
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
