"""Several requests' rows as one batch, and each one's part of the answer."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from padserve.core.batch import Stack, shapes_of
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import DTYPES, Array, find_dtype
from padserve.core.plan import BatchPlan
from padserve.core.schema import resolve_axes
from padserve.errors import UpstreamFailed
from padserve.gateway.members import Member
from padserve.models.gateway import GatewayDefinition, InputTable

_Index = list[slice]


class Padded(NamedTuple):
    stack: Stack
    rows: Sequence[Array]


class _Border(NamedTuple):
    """Along one axis of an input."""

    size: int
    pairs: Sequence[Sequence[int]]
    """`[before, after]` for each member."""


class Joint:
    """The plan of a batch. Once `padded` and `plain` are cleared, it holds none of its members' data."""

    def __init__(self, definition: GatewayDefinition, members: Sequence[Member], rows: int) -> None:
        """`rows` includes the filler, which repeats the first row."""
        self._definition, self.rows = definition, rows
        self._bounds = [0, *accumulate([member.form.rows for member in members])]
        self._borders: dict[str, list[_Border]] = {}
        self.padded: dict[str, Padded] = {}
        self.plain: dict[str, list[Array]] = {}
        self.elements = 0
        """In all inputs but those that the gateway makes."""
        first = members[0]
        for name, array in first.inputs.items():
            table = definition.inputs.get(name)
            if table and not table.letterbox:
                self._pad(name, table, members)
                self.elements += self.padded[name].stack.output.size
            elif name not in first.form.mask_dtypes:
                self.plain[name] = [member.inputs[name] for member in members] + [array[:1]] * self._filler
                self.elements += 0 if name in definition.made_inputs else rows * array[:1].size
                if table:
                    sides = zip(table.changed_axes, zip(*(m.borders[name] for m in members), strict=True), strict=True)
                    self._borders[name] = [_Border(array.shape[axis], pairs) for axis, pairs in sides]

    @property
    def _filler(self) -> int:
        return self.rows - self._bounds[-1]

    def _rows_of(self, name: str, members: Sequence[Member]) -> list[Array]:
        rows = [member.inputs[name] for member in members]
        if len(rows) < self._bounds[-1]:
            rows = [array[row : row + 1] for array in rows for row in range(len(array))]
        return rows + rows[:1] * self._filler

    def _pad(self, name: str, table: InputTable, members: Sequence[Member]) -> None:
        rows, first = self._rows_of(name, members), members[0]
        row = Descriptor(find_dtype(rows[0].dtype).name, rows[0].shape, first.quantizations.get(name))
        output, plan = table.collation.apply(row, shapes_of([each.shape for each in rows])).tensor
        self.padded[name] = Padded(Stack(Descriptor(output.dtype, (self.rows, *output.shape[2:])), plan), rows)
        axes = resolve_axes(table.axes, len(row.shape))
        self._borders[name] = [self._border(plan, axis) for axis in axes]
        if table.mask and table.mask not in self.padded:
            dtype, axes = DTYPES[first.form.mask_dtypes[table.mask]], [0, *sorted(axes)]
            mask = Descriptor(dtype.name, (self.rows, *(output.shape[1 + axis] for axis in axes[1:])))
            plan = BatchPlan(
                dtype.numpy.itemsize, "constant", bytes(dtype.numpy.itemsize), plan.axes.take(axes, axis=2)
            )
            self.padded[table.mask] = Padded(Stack(mask, plan), self._rows_of(table.mask, members))

    def _border(self, plan: BatchPlan, axis: int) -> _Border:
        _, _, kept, before, (size, *_) = plan.axes[:, :, axis].tolist()
        return _Border(size, [(before[row], size - before[row] - kept[row]) for row in self._bounds[:-1]])

    def split(self, outputs: Mapping[str, Array]) -> list[dict[str, Array] | UpstreamFailed]:
        """For each member, views of its own rows. Raises `UpstreamFailed` if the reply cannot be this batch's."""
        count = len(self._bounds) - 1
        parts: list[dict[str, Array]] = [{} for _ in range(count)]
        faults: dict[int, UpstreamFailed] = {}
        for name, output in outputs.items():
            if output.shape[:1] != (self.rows,):
                raise UpstreamFailed(f"the upstream gave {name} the shape {list(output.shape)}, for {self.rows} rows")
        for name, output in outputs.items():
            indexes = [[slice(*self._bounds[at : at + 2])] for at in range(count)]
            if table := self._definition.outputs.get(name):
                axes = self._definition.cut_axes(name)
                if not all(-output.ndim < axis < output.ndim for axis in axes):
                    raise UpstreamFailed(f"outputs.{name}.axes is {axes}, but the upstream gave {list(output.shape)}")
                indexes = [index + [slice(None)] * (output.ndim - 1) for index in indexes]
                if table.length:
                    faults |= _cut_to_lengths(indexes, axes[0], output, table.length, outputs.get(table.length))
                else:
                    for axis, border in zip(axes, self._borders[table.unpad or ""], strict=True):
                        _cut_border(indexes, axis, output.shape[axis], border)
            for part, index in zip(parts, indexes, strict=True):
                part[name] = output[tuple(index)]
        return [faults.get(at, part) for at, part in enumerate(parts)]


def _cut_border(indexes: list[_Index], axis: int, length: int, border: _Border) -> None:
    """As `unpad` does, with the output's length over the input's as the scale."""
    size = border.size or 1
    for index, (before, after) in zip(indexes, border.pairs, strict=True):
        index[axis] = slice(before * length // size, length - after * length // size)


def _cut_to_lengths(
    indexes: list[_Index], axis: int, output: Array, name: str, lengths: Array | None
) -> dict[int, UpstreamFailed]:
    """A request of several rows keeps as much as its longest has. Returns the faults of those that cannot be cut."""
    if lengths is None or lengths.size != len(output) or lengths.dtype.kind not in "iuf":
        raise UpstreamFailed(f"the upstream gave no output {name} with one number for each row")
    each, faults = lengths.reshape(-1).tolist(), {}
    for at, index in enumerate(indexes):
        if all(0 <= length <= output.shape[axis] and length == int(length) for length in each[index[0]]):
            index[axis] = slice(int(max(each[index[0]])))
        else:
            faults[at] = UpstreamFailed(f"the upstream's {name} is no length within an axis of {output.shape[axis]}")
    return faults


def concatenate(arrays: Sequence[Array], out: memoryview | None) -> Array:
    """`out` is None for byte strings."""
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    return np.concatenate(arrays, out=None if out is None else np.frombuffer(out, arrays[0].dtype).reshape(shape))
