"""One pad operation, as a request states it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, field_validator, model_validator

from padserve.core.descriptor import Descriptor
from padserve.core.dialects import DIALECTS, DialectName, Paddings, read_paddings
from padserve.core.fit import Fit
from padserve.core.numbers import Element, as_json, read_element, read_number, store_number, store_numbers
from padserve.core.plan import OPEN, Mode
from padserve.core.schema import Axes, Integer, Schema, choice, is_list, read_as, read_list, resolve_axes
from padserve.errors import InvalidRequest

VALUE_FIELDS = ("pad_value", "real_pad_value", "channel_values")


def _read_value(value: Any) -> Element:
    """A pair is a complex number."""
    if type(value) is int or not is_list(value):
        return read_element(value)
    if len(value) != 2:
        raise ValueError("must be one number; for a number for each channel, such as a colour, use channel_values")
    real, imaginary = map(read_number, value)
    try:
        return complex(real, imaginary)
    except OverflowError:
        raise ValueError("is past the range of float64") from None


_JsonValue = float | bool | str | list[float | str]
_Value = Annotated[Element, read_as(_read_value, _JsonValue), PlainSerializer(as_json, Any)]
_Values = Annotated[
    list[Element],
    read_as(lambda value: read_list(value, _read_value, None), list[_JsonValue]),
    PlainSerializer(lambda values: list(map(as_json, values)), Any),
]


class Border(Schema):
    """What a layer and a collate have in common: where the border goes, and what fills it."""

    null_refused = frozenset(VALUE_FIELDS)

    fit: Fit | None = None
    axes: Axes | None = None
    mode: Annotated[Mode, choice(Mode, {"replicate": "edge", "circular": "wrap"})] = "constant"
    pad_value: _Value | None = None
    real_pad_value: _Value | None = None
    channel_values: _Values | None = None
    channel_axis: Integer = -1

    @field_validator(*VALUE_FIELDS)
    @classmethod
    def _refuse_null(cls, value: Any) -> Any:
        if value is None:
            raise ValueError('is null; leave it out for the default, or write "-Infinity", "Infinity" or "NaN"')
        return value

    @model_validator(mode="after")
    def _take_one_value(self) -> Self:
        given = [name for name in VALUE_FIELDS if getattr(self, name) is not None]
        if len(given) > 1:
            raise InvalidRequest(f"give only one of {' and '.join(given)}", given[1])
        return self

    def chosen_axes(self, rank: int) -> Sequence[int]:
        return resolve_axes(self.axes, rank)

    def stored_value(self, tensor: Descriptor, changed_axes: Sequence[int]) -> bytes:
        """The border's bytes, once the axes that must stay as they are have been checked."""
        dtype, quantization = tensor.element, tensor.quantization
        if quantization or self.channel_values is not None:
            self.check_channels(tensor, changed_axes)
        if self.channel_values is not None:
            return store_numbers(self.channel_values, dtype, "channel_values").tobytes()
        if self.real_pad_value is not None:
            real = self.real_pad_value
            stored = quantization.quantize(real, dtype) if quantization and not isinstance(real, complex) else real
            return store_number(stored, dtype, "real_pad_value")
        if self.pad_value is not None:
            return store_number(self.pad_value, dtype, "pad_value")
        return (
            store_number(quantization.zero_point, dtype, "zero_point") if quantization else bytes(dtype.numpy.itemsize)
        )

    def fill(self, stored_value: bytes, width: int, rank: int) -> tuple[bytes, int]:
        """The shortest pattern that a kernel can repeat to the same effect, and the plan's `channel_axis`."""
        if self.mode != "constant" or not stored_value:
            return bytes(width), -1
        first = stored_value[:width]
        if first * (len(stored_value) // width) == stored_value:
            return first, -1
        return stored_value, self.channel_axis % rank - rank

    def check_channels(self, tensor: Descriptor, changed_axes: Sequence[int]) -> None:
        """An axis with a scale or a value for each entry must stay as it is."""
        axis, shape, values, quantization = self.channel_axis, tensor.shape, self.channel_values, tensor.quantization
        if quantization and quantization.axis is not None and quantization.axis % len(shape) in changed_axes:
            raise InvalidRequest(
                f"axis {quantization.axis} has a scale per channel, so it cannot be padded or cropped",
                "fit" if self.fit else "paddings",
            )
        if values is None:
            return
        name = "the last axis" if axis == -1 else f"axis {axis}"
        if axis != -1 and not -len(shape) <= axis < len(shape):
            raise InvalidRequest(f"channel_axis {axis} is not within a tensor of rank {len(shape)}", "channel_axis")
        if not shape or shape[axis] not in (len(values), OPEN):
            raise InvalidRequest(
                f"channel_values has {len(values)} entries, "
                f"but needs one for each entry of {name} of shape {list(shape)}",
                "channel_values",
            )
        if axis % len(shape) in changed_axes:
            raise InvalidRequest(f"with channel_values {name} cannot be padded or cropped", "channel_values")


class LayerFields(Border):
    """A layer's fields with none required, for requests that may hold something else in their place."""

    paddings: Annotated[Paddings, read_as(read_paddings, Paddings)] | None = None
    dialect: Annotated[DialectName, choice(DialectName)] = "numpy"

    @model_validator(mode="before")
    @classmethod
    def _read_amounts_by_axis(cls, fields: Any) -> Any:
        """NumPy's `{axis: amounts}` says the same as `paddings` and `axes` together."""
        by_axis = fields.get("paddings") if type(fields) is dict else None
        if by_axis is None or type(by_axis) in (int, list, tuple) or not isinstance(by_axis, Mapping):
            return fields
        if fields.get("axes") is not None or str(fields.get("dialect") or "numpy").strip().lower() != "numpy":
            raise InvalidRequest("paddings by axis are for the numpy dialect, and stand in place of axes", "paddings")
        pairs = [amounts if is_list(amounts) else [amounts, amounts] for amounts in by_axis.values()]
        return fields | {"paddings": pairs, "axes": list(by_axis)}

    def check_complete(self) -> None:
        if self.paddings is None and self.fit is None:
            raise InvalidRequest("a layer needs paddings or fit", "paddings")
        if self.paddings is not None and self.fit is not None:
            raise InvalidRequest("a layer takes paddings or fit, not both", "fit")
        if self.fit is None and self.axes is not None and not DIALECTS[self.dialect].takes_axes:
            raise InvalidRequest(f"the {self.dialect} dialect takes no axes", "axes")

    def suits_rank(self, rank: int) -> bool:
        """Whether the axes, and the count of amounts or of demands, agree with this rank."""
        try:
            count = len(self.chosen_axes(rank))
            if self.fit is not None:
                self.fit.check_count(count, self.axes is not None)
            elif self.paddings is not None:
                DIALECTS[self.dialect].arranged(self.paddings, count)
        except InvalidRequest:
            return False
        return True


class Layer(LayerFields):
    """One pad operation: `paddings` or `fit`, a mode, and at most one value."""

    @model_validator(mode="after")
    def _be_complete(self) -> Self:
        self.check_complete()
        return self
