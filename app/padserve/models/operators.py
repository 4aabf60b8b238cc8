"""A pad operator as both formats have it: its operands checked, and restated as a layer."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from padserve.core.dialects import DIALECTS, DialectName
from padserve.core.dtypes import DTYPES, Array
from padserve.core.layer import Border, Layer
from padserve.core.numbers import Element, Number, as_json, store_number
from padserve.core.plan import Mode
from padserve.errors import InvalidRequest, PadError

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Operand:
    """What a file says of a tensor. None is whatever it leaves open."""

    dtype: str | None = None
    shape: Shape | None = None
    value: Array | None = None
    """Masked where only some elements are known, as in the shape of a tensor with an open batch length."""
    quantization: dict[str, Any] | None = None
    fault: str | None = None
    """Why a value that the file should hold cannot be read."""

    @property
    def size(self) -> int | None:
        if self.shape is None or None in self.shape:
            return None
        return math.prod(length for length in self.shape if length is not None)

    @property
    def constant(self) -> Array | None:
        """The value, if all of it is known."""
        return None if self.value is None or np.ma.is_masked(self.value) else np.asarray(self.value)

    def completed_by(self, other: "Operand") -> "Operand":
        """With the type and the lengths that are open here taken from `other`."""
        shape = other.shape if self.shape is None else self.shape
        if shape is not None and other.shape is not None and len(shape) == len(other.shape):
            shape = tuple(theirs if ours is None else ours for ours, theirs in zip(shape, other.shape, strict=True))
        return replace(self, dtype=self.dtype or other.dtype, shape=shape)

    def to_json(self) -> dict[str, Any]:
        quantization = {} if self.quantization is None else {"quantization": self.quantization}
        return {"dtype": self.dtype, "shape": None if self.shape is None else list(self.shape), **quantization}


def shape_as_value(shape: Shape) -> Array:
    """The lengths as a tensor, with the open ones masked."""
    lengths = np.array([1 if length is None else length for length in shape], np.int64)
    return np.ma.MaskedArray(lengths, [length is None for length in shape])


@dataclass(frozen=True)
class PadOperator:
    op: str
    name: str
    dialect: DialectName
    mode: Mode
    input: Operand
    output: Operand
    paddings: Operand
    """Laid out as the dialect says."""
    pad_value: Operand | None = None
    axes: Operand | None = None
    default_value: int = 0

    def to_json(self) -> dict[str, Any]:
        """One entry of an inspection's `operators`. Refuses an operator whose operands do not fit together."""
        layer: dict[str, Any] = {"dialect": self.dialect, "mode": self.mode}
        runtime_inputs = []
        fields = {"paddings": self.paddings, "pad_value": self.pad_value, "axes": self.axes}
        if self.mode != "constant":
            del fields["pad_value"]
        elif self.pad_value is None:
            fields["pad_value"] = Operand(shape=(), value=np.array(self.default_value))
        for field, operand in fields.items():
            if operand is None:
                continue
            _check_operand(field, operand)
            if (constant := operand.constant) is None:
                runtime_inputs.append(field)
            elif field != "pad_value":
                layer[field] = constant.tolist()
            elif (number := self._stored_number(constant.item())) is not None:
                layer[field] = number
        return {
            "op": self.op,
            "name": self.name,
            "input": self.input.to_json(),
            "output": self._padded(layer).to_json(),
            "layer": layer,
            "runtime_inputs": runtime_inputs,
        }

    def _stored_number(self, value: Any) -> Number | list[float] | None:
        """None for text, which no layer can hold."""
        if not isinstance(value, Element) or self.input.dtype == "string":
            return None
        if (dtype := DTYPES.get(self.input.dtype or "")) is None:
            return as_json(value)
        return as_json(np.frombuffer(store_number(value, dtype, "the pad value"), dtype.numpy).item())

    def _padded(self, layer: dict[str, Any]) -> Operand:
        """The output. Runtimes work its shape out afresh, so the amounts count for more than what the file declares."""
        declared = self.output.completed_by(Operand(self.input.dtype))
        border, pairs = Border.parse({"axes": layer.get("axes")}), None
        if "paddings" in layer:
            Layer.parse(layer)
            pairs = DIALECTS[self.dialect].pairs(layer["paddings"], np.size(layer["paddings"]) // 2)
        if border.axes is not None:
            self._check_amounts(len(border.axes), f"the {len(border.axes)} axes named")
        if self.input.shape is None:
            return declared
        shape = list(self.input.shape)
        if self.axes is None:
            self._check_amounts(len(shape), f"an input of rank {len(shape)}")
        elif border.axes is None:
            pairs = None
        for position, axis in enumerate(border.chosen_axes(len(shape))):
            length = shape[axis]
            size = -1 if pairs is None or length is None else length + sum(pairs[position])
            shape[axis] = size if size >= 0 else None
        return replace(declared, shape=tuple(shape)).completed_by(declared)

    def _check_amounts(self, axis_count: int, counted: str) -> None:
        if self.paddings.size not in (None, 2 * axis_count):
            raise InvalidRequest(f"paddings has {self.paddings.size} amounts, not {2 * axis_count} for {counted}")


def _check_operand(field: str, operand: Operand) -> None:
    if operand.fault:
        raise InvalidRequest(f"{field} cannot be read: {operand.fault}")
    if field == "pad_value":
        if operand.size not in (None, 1):
            raise InvalidRequest(f"the pad value must be one element, not {operand.size}")
    elif operand.dtype is not None and not operand.dtype.startswith(("int", "uint")):
        raise InvalidRequest(f"{field} must be of an integer type, not {operand.dtype}")


def check_arity(what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        wanted = str(least) if least == most else f"{least} to {most}"
        raise InvalidRequest(f"the number of {what} must be {wanted}, not {count}")


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Put the name of an operator or a file before a refusal. The field goes: it was none of the request's."""
    try:
        yield
    except PadError as error:
        raise type(error)(f"{culprit}: {error.message}") from None
