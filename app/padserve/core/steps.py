"""One layer applied to a descriptor. All that the lengths and the amounts leave unchanged is settled beforehand."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from padserve.core.descriptor import Descriptor, check_addressable
from padserve.core.dialects import DIALECTS, MAX_AMOUNT, Pair, read_paddings, spread_axis
from padserve.core.layer import LayerFields
from padserve.core.numbers import as_json
from padserve.core.plan import OPEN, Axis, Plan, make
from padserve.errors import InvalidRequest

_SEQUENCES = frozenset({list, tuple})
_Planned = tuple[list[Axis], list[Pair], list[int]]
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
        self._demands = layer.fit and layer.fit.demands(len(self._axes), layer.axes is not None)
        self._dialect = DIALECTS["numpy" if layer.fit else layer.dialect]
        self._takes_plain_pairs = self._dialect.is_pair_for_each_axis and layer.axes is None and not layer.fit
        self._broadcasts = layer.dialect == "numpy"
        self._has_channels = layer.channel_values is not None or bool(
            like.quantization and like.quantization.per_channel
        )
        self._value: tuple[bytes, bytes, int] | None = None
        """The stored value, the fill and the channel axis."""

    def apply(self, tensor: Descriptor, paddings: Any = None) -> Step:
        """`paddings` stand for the layer's own, and need not have been validated.

        A length that is `OPEN` passes every check that some length would.
        """
        if paddings is None:
            paddings = self._layer.paddings
        gaps: tuple[int, ...] = ()
        planned = None
        if self._takes_plain_pairs:
            rows = paddings
            if self._broadcasts and type(paddings) is int:
                rows = [(paddings, paddings)] * len(tensor.shape)
            elif self._broadcasts and type(paddings) in _SEQUENCES and paddings and type(paddings[0]) is int:
                rows = [paddings] * len(tensor.shape)
            planned = self._plan_plain(tensor.shape, rows) if tensor.shape else None
        if planned is None:
            planned, gaps = self._plan_any(tensor.shape, paddings)
        axes, pairs, sizes = planned
        if self._has_channels or not self._value:
            changed = [axis for axis, pair in enumerate(pairs) if pair != (0, 0) or (gaps and gaps[axis])]
            self._store_value(tensor, changed)
        assert self._value is not None
        value, fill, channel_axis = self._value
        check_addressable(sizes, self._width, tensor.dtype)
        plan = make(Plan, (self._width, self._mode, fill, tuple(axes), channel_axis, gaps))
        return make(Step, (plan, make(Descriptor, (tensor.dtype, tuple(sizes), tensor.quantization)), pairs, value))

    def _store_value(self, tensor: Descriptor, changed_axes: Sequence[int]) -> None:
        self._layer.check_channels(tensor, changed_axes)
        if not self._value:
            value = self._layer.stored_value(tensor, changed_axes)
            self._value = value, *self._layer.fill(value, self._width, len(tensor.shape))

    def _plan_plain(self, shape: Sequence[int], rows: Any) -> _Planned | None:
        """The usual case, checked and planned in one pass. None unless each axis has a pair of plain numbers that no
        dialect would refuse or take for a crop."""
        if type(rows) not in _SEQUENCES or len(rows) != len(shape):
            return None
        axes, pairs, sizes = [], [], []
        is_constant = self._mode == "constant"
        for index, length in enumerate(shape):
            row = rows[index]
            if type(row) not in _SEQUENCES or len(row) != 2:
                return None
            before, after = row
            if type(before) is not int or type(after) is not int or before < 0 or after < 0 or length < 0:
                return None
            if (size := before + length + after) > MAX_AMOUNT:
                return None
            if not is_constant and (before >= length or after >= length) and (not length or self._dialect.widest):
                return None
            axes.append(make(Axis, (length, 0, length, before, size)))
            pairs.append((before, after))
            sizes.append(size)
        return axes, pairs, sizes

    def _plan_any(self, given_shape: Sequence[int], paddings: Any) -> tuple[_Planned, tuple[int, ...]]:
        """With each axis's gap, if any has one."""
        shape, dialect, mode = list(given_shape), self._dialect, self._mode
        if self._demands:
            amounts = []
            for axis, target in zip(self._axes, self._demands.targets(shape, self._axes), strict=True):
                if target == OPEN or shape[axis] == OPEN:
                    shape[axis] = target
                amounts.append(self._demands.fit.pair(shape[axis], target))
        else:
            try:
                paddings = read_paddings(paddings)
            except ValueError as error:
                raise InvalidRequest(f"paddings {error}", "paddings") from None
            amounts = dialect.pairs(paddings, len(self._axes))
        pairs = amounts
        if type(self._axes) is not range:
            pairs = [(0, 0)] * len(shape)
            for axis, pair in zip(self._axes, amounts, strict=True):
                pairs[axis] = pair
        spread = dialect.has_interior and {axis: row for axis, row in zip(self._axes, paddings, strict=True) if row[2]}
        if not spread and (planned := self._plan_plain(shape, pairs)):
            return planned, ()
        axes, gaps = [], []
        for axis, pair in enumerate(pairs):
            if spread and axis in spread:
                each, gap = spread_axis(axis, shape[axis], spread[axis], mode)
            else:
                each, gap = dialect.plan_axis(axis, shape[axis], pair, mode), 0
            axes.append(each)
            gaps.append(gap)
        return (axes, pairs, [each.size for each in axes]), tuple(gaps) if any(gaps) else ()


def apply_layer(layer: LayerFields, tensor: Descriptor) -> Step:
    return BoundLayer(layer, tensor).apply(tensor)
