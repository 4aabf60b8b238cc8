"""One pad operation, and the plan that it makes of a descriptor."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import field_validator, model_validator

from padserve.core.descriptor import Descriptor
from padserve.core.dialects import DIALECTS, DialectName, Paddings, Pair, read_paddings
from padserve.core.fit import Fit
from padserve.core.numbers import Number, read_number, store_number, store_numbers
from padserve.core.plan import OPEN, Mode, Plan
from padserve.core.schema import Integers, Schema, choice, is_list, read_as, read_list
from padserve.errors import InvalidRequest

VALUE_FIELDS = ("pad_value", "real_pad_value", "channel_values")


def _read_value(value: Any) -> Number:
    if type(value) is not int and is_list(value):
        raise ValueError("must be one number; for a number for each channel, such as a colour, use channel_values")
    return read_number(value)


_Value = Annotated[Number, read_as(_read_value, float | bool | str)]
_Values = Annotated[list[Number], read_as(lambda value: read_list(value, read_number, None), list[float | bool | str])]


class Border(Schema):
    """What a layer and a collate have in common: where the border goes, and what fills it."""

    null_refused = frozenset(VALUE_FIELDS)

    fit: Fit | None = None
    axes: Integers | None = None
    mode: Annotated[Mode, choice(Mode, {"replicate": "edge", "circular": "wrap"})] = "constant"
    pad_value: _Value | None = None
    real_pad_value: _Value | None = None
    channel_values: _Values | None = None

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
        if self.axes is None:
            return range(rank)
        if not all(-rank <= axis < rank for axis in self.axes):
            raise InvalidRequest(f"axes {self.axes} are not all within a tensor of rank {rank}", "axes")
        axes = [axis % rank for axis in self.axes]
        if len(set(axes)) < len(axes):
            raise InvalidRequest(f"axes {self.axes} name an axis twice", "axes")
        return axes

    def stored_value(self, tensor: Descriptor, changed_axes: Sequence[int]) -> bytes:
        """The border's bytes, once the axes that must stay as they are have been checked."""
        dtype, quantization, rank = tensor.element, tensor.quantization, len(tensor.shape)
        if quantization and quantization.axis is not None and quantization.axis % rank in changed_axes:
            raise InvalidRequest(
                f"axis {quantization.axis} has a scale per channel, so it cannot be padded or cropped",
                "fit" if self.fit else "paddings",
            )
        if self.channel_values is not None:
            if tensor.shape[-1:] not in ((len(self.channel_values),), (OPEN,)):
                raise InvalidRequest(
                    f"channel_values has {len(self.channel_values)} entries, "
                    f"but needs one for each entry of the last axis of shape {list(tensor.shape)}",
                    "channel_values",
                )
            if rank - 1 in changed_axes:
                raise InvalidRequest("with channel_values the last axis cannot be padded or cropped", "channel_values")
            return store_numbers(self.channel_values, dtype, "channel_values").tobytes()
        if self.real_pad_value is not None:
            real = self.real_pad_value
            return store_number(quantization.quantize(real, dtype) if quantization else real, dtype, "real_pad_value")
        if self.pad_value is not None:
            return store_number(self.pad_value, dtype, "pad_value")
        return (
            store_number(quantization.zero_point, dtype, "zero_point") if quantization else bytes(dtype.numpy.itemsize)
        )

    def fill(self, stored_value: bytes, width: int) -> bytes:
        """The shortest pattern that a kernel can repeat to the same effect."""
        if self.mode != "constant" or not stored_value:
            return bytes(width)
        first = stored_value[:width]
        return first if first * (len(stored_value) // width) == stored_value else stored_value


class Step(NamedTuple):
    """A layer applied to a descriptor."""

    plan: Plan
    output: Descriptor
    paddings: list[Pair]
    stored_value: bytes

    @property
    def pad_value(self) -> Any:
        """The stored number; a list of them for `channel_values`."""
        values = np.frombuffer(self.stored_value, self.output.element.numpy).tolist()
        return values[0] if len(values) == 1 else values


class LayerFields(Border):
    """A layer's fields with none required, for requests that may hold something else in their place."""

    paddings: Annotated[Paddings, read_as(read_paddings, Paddings)] | None = None
    dialect: Annotated[DialectName, choice(DialectName)] = "numpy"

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

    def apply(self, tensor: Descriptor) -> Step:
        """A length that is `OPEN` passes every check that some length would."""
        shape = list(tensor.shape)
        axes = self.chosen_axes(len(shape))
        if self.fit is not None:
            dialect, amounts = DIALECTS["numpy"], []
            for axis, target in zip(axes, self.fit.targets(shape, axes, self.axes is not None), strict=True):
                if shape[axis] == OPEN:
                    shape[axis] = target
                amounts.append(self.fit.pair(shape[axis], target))
        else:
            assert self.paddings is not None
            dialect = DIALECTS[self.dialect]
            amounts = dialect.pairs(self.paddings, len(axes))
        pairs = [(0, 0)] * len(shape)
        for axis, pair in zip(axes, amounts, strict=True):
            pairs[axis] = pair
        planned = tuple([dialect.plan_axis(axis, shape[axis], pair, self.mode) for axis, pair in enumerate(pairs)])
        value = self.stored_value(tensor, [axis for axis, pair in enumerate(pairs) if pair != (0, 0)])
        width = tensor.element.numpy.itemsize
        plan = Plan(width, self.mode, self.fill(value, width), planned)
        return Step(plan, tensor.reshaped(plan.output_shape), pairs, value)


class Layer(LayerFields):
    """One pad operation: `paddings` or `fit`, a mode, and at most one value."""

    @model_validator(mode="after")
    def _be_complete(self) -> Self:
        self.check_complete()
        return self
