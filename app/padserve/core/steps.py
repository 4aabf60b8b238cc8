"""One layer applied to a descriptor. All that the lengths and the amounts leave unchanged is settled beforehand."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from padserve._native import plain_axes
from padserve.core.descriptor import Descriptor, check_addressable
from padserve.core.dialects import DIALECTS, Pair, read_paddings, spread_axis
from padserve.core.layer import LayerFields
from padserve.core.numbers import as_json
from padserve.core.plan import Axis, Plan
from padserve.errors import InvalidRequest

_NO_GAPS: tuple[int, ...] = ()
_Planned = tuple[tuple[Axis, ...], list[Pair], tuple[int, ...]]
"""Each axis's plan, its amounts, and its length in the output."""


class Step(NamedTuple):
    """A layer applied to a descriptor."""

    plan: Plan
    output: Descriptor
    paddings: list[Pair]
    stored_value: bytes

    @property
    def pad_value(self) -> Any:
        """The stored number; a list of them for `channel_values`."""
        values = list(map(as_json, np.frombuffer(self.stored_value, self.output.element.numpy).tolist()))
        return values[0] if len(values) == 1 else values


class BoundLayer:
    """A layer for tensors of one type, rank and quantization."""

    def __init__(self, layer: LayerFields, like: Descriptor) -> None:
        rank = len(like.shape)
        self.quantization, self._layer, self._mode = like.quantization, layer, layer.mode
        self._width, self._axes = like.element.numpy.itemsize, layer.chosen_axes(rank)
        self._demands = layer.fit and layer.fit.demands(self._axes, layer.axes is not None)
        self._dialect = DIALECTS["numpy" if layer.fit else layer.dialect]
        self._copies, self._is_limited = layer.mode != "constant", bool(self._dialect.widest)
        self._has_channels = layer.channel_values is not None or bool(
            like.quantization and like.quantization.per_channel
        )
        self._value: tuple[bytes, bytes, int] | None = None
        """The stored value, the fill and the channel axis."""

    def apply(self, tensor: Descriptor, paddings: Any = None) -> Step:
        """`paddings` stand for the layer's own, and need not have been validated.

        A length that is `OPEN` passes every check that some length would.
        """
        shape, gaps = tensor.shape, _NO_GAPS
        if self._demands:
            shape, pairs = self._demands.pairs(shape)
            planned = plain_axes(Axis, shape, pairs, self._copies, False) or self._plan_each(shape, pairs, {})[0]
        else:
            planned, gaps = self._plan_amounts(shape, self._layer.paddings if paddings is None else paddings)
        axes, pairs, sizes = planned
        if self._has_channels or not self._value:
            changed = [axis for axis, pair in enumerate(pairs) if pair != (0, 0) or (gaps and gaps[axis])]
            self._store_value(tensor, changed)
        assert self._value is not None
        value, fill, channel_axis = self._value
        check_addressable(sizes, self._width, tensor.dtype)
        plan = Plan(self._width, self._mode, fill, axes, channel_axis, gaps)
        return Step(plan, Descriptor(tensor.dtype, sizes, tensor.quantization), pairs, value)

    def _store_value(self, tensor: Descriptor, changed_axes: Sequence[int]) -> None:
        self._layer.check_channels(tensor, changed_axes)
        if not self._value:
            value = self._layer.stored_value(tensor, changed_axes)
            self._value = value, *self._layer.fill(value, self._width, len(tensor.shape))

    def _plan_amounts(self, shape: tuple[int, ...], paddings: Any) -> tuple[_Planned, tuple[int, ...]]:
        """Plans each axis from `paddings`. Also gives each axis's gap, if any has one."""
        if shape and type(self._axes) is range:
            rows = self._dialect.unchecked_pairs(paddings, len(shape))
            if planned := plain_axes(Axis, shape, rows, self._copies, self._is_limited):
                return planned, ()
        try:
            paddings = read_paddings(paddings)
        except ValueError as error:
            raise InvalidRequest(f"paddings {error}", "paddings") from None
        pairs = amounts = self._dialect.pairs(paddings, len(self._axes))
        if type(self._axes) is not range:
            pairs = [(0, 0)] * len(shape)
            for axis, pair in zip(self._axes, amounts, strict=True):
                pairs[axis] = pair
        spread = {}
        if self._dialect.has_interior:
            spread = {axis: row for axis, row in zip(self._axes, paddings, strict=True) if row[2]}
        if not spread and (planned := plain_axes(Axis, shape, pairs, self._copies, self._is_limited)):
            return planned, ()
        return self._plan_each(shape, pairs, spread)

    def _plan_each(
        self, shape: tuple[int, ...], pairs: list[Pair], spread: Mapping[int, Sequence[int]]
    ) -> tuple[_Planned, tuple[int, ...]]:
        """Plans axis by axis, by all the dialect's rules. `spread` has the triple of each axis with interior fill."""
        axes, gaps = [], []
        for axis, pair in enumerate(pairs):
            if axis in spread:
                each, gap = spread_axis(axis, shape[axis], spread[axis], self._mode)
            else:
                each, gap = self._dialect.plan_axis(axis, shape[axis], pair, self._mode), 0
            axes.append(each)
            gaps.append(gap)
        return (tuple(axes), pairs, tuple([each.size for each in axes])), tuple(gaps) if any(gaps) else ()


def apply_layer(layer: LayerFields, tensor: Descriptor) -> Step:
    return BoundLayer(layer, tensor).apply(tensor)
