"""Joins requests into one batch, and cuts the answer apart again. No I/O."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from padserve.backends.base import Backend
from padserve.core import batch as collating
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, find_dtype
from padserve.core.plan import BatchPlan
from padserve.core.schema import resolve_axes
from padserve.errors import UpstreamFailed
from padserve.gateway.request import Request
from padserve.gateway.rule import InputTable, Rule

Outputs = dict[str, Array]


class _Input(NamedTuple):
    """One input of the batch, before it is made."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    items: Sequence[Array]
    plan: BatchPlan | None = None
    """With none, the items are joined as they are."""


class _Border(NamedTuple):
    """Along one axis of an input, with an entry for each request."""

    size: int
    before: Array
    after: Array


class Batch:
    def __init__(self, rule: Rule, requests: Sequence[Request], rows: int) -> None:
        """`rows` includes the filler, which repeats the first row."""
        self._rule, self.rows = rule, rows
        self._bounds = [0, *accumulate([request.plan.rows for request in requests])]
        self._inputs: dict[str, _Input] = {}
        self._borders: dict[str, list[_Border]] = {}
        first = requests[0]
        for name in first.inputs:
            table = rule.inputs.get(name)
            if table and table.letterbox:
                self._add_letterboxed(name, table, requests)
            elif table:
                self._add_ragged(name, table, requests)
            elif name not in first.plan.mask_dtypes:
                self._add_plain(name, requests)
        sent = [each for name, each in self._inputs.items() if name not in rule.made_inputs]
        self.elements = sum([math.prod(each.shape) for each in sent])
        """In all inputs but those that the gateway makes."""

    @property
    def input_bytes(self) -> dict[str, int]:
        return {name: math.prod(each.shape) * each.dtype.itemsize for name, each in self._inputs.items()}

    def join(self, backend: Backend, buffers: Sequence[memoryview]) -> dict[str, Array]:
        """The inputs, written into a buffer for each of `input_bytes`."""
        joined = {}
        for (name, (shape, dtype, items, plan)), buffer in zip(self._inputs.items(), buffers, strict=True):
            joined[name] = np.ndarray(shape, dtype, None if dtype.hasobject else buffer)
            if plan is None:
                np.concatenate(items, out=joined[name])
            else:
                backend.run_batch(plan, items, buffer)
        return joined

    def forget_requests(self) -> None:
        """Once it is joined. A request whose client leaves can then be freed while the upstream has the batch."""
        self._inputs.clear()

    def cut(self, outputs: Mapping[str, Array]) -> list[Outputs | UpstreamFailed]:
        """For each request, views of its own rows. Raises `UpstreamFailed` if the reply cannot be this batch's."""
        for name, output in outputs.items():
            if output.shape[:1] != (self.rows,):
                raise UpstreamFailed(f"the upstream gave {name} the shape {list(output.shape)}, for {self.rows} rows")
        rows = [slice(start, stop) for start, stop in pairwise(self._bounds)]
        parts: list[Outputs] = [{} for _ in rows]
        faults: dict[int, UpstreamFailed] = {}
        for name, output in outputs.items():
            by_axis = [rows] + [[slice(None)] * len(rows)] * (output.ndim - 1)
            for axis, slices in self._kept(name, outputs, faults).items():
                by_axis[axis] = slices
            for part, index in zip(parts, zip(*by_axis, strict=True), strict=True):
                part[name] = output[index]
        return [faults.get(place, part) for place, part in enumerate(parts)]

    def _add_plain(self, name: str, requests: Sequence[Request]) -> None:
        arrays = [request.inputs[name] for request in requests]
        arrays += [arrays[0][:1]] * (self.rows - self._bounds[-1])
        self._inputs[name] = _Input((self.rows, *arrays[0].shape[1:]), arrays[0].dtype, arrays)

    def _add_letterboxed(self, name: str, table: InputTable, requests: Sequence[Request]) -> None:
        self._add_plain(name, requests)
        by_axis = np.array([request.borders[name] for request in requests]).transpose(1, 2, 0)
        sizes = [self._inputs[name].shape[axis] for axis in table.changed_axes]
        self._borders[name] = [_Border(size, *pair) for size, pair in zip(sizes, by_axis, strict=True)]

    def _add_ragged(self, name: str, table: InputTable, requests: Sequence[Request]) -> None:
        first, rows = requests[0], self._each_row([request.inputs[name] for request in requests])
        row = Descriptor(find_dtype(rows[0].dtype).name, rows[0].shape, first.call.quantizations.get(name))
        collation = table.collation
        if table.mask and table.mask not in self._inputs:
            collation = collation.model_copy(update={"mask": first.plan.mask_dtypes[table.mask]})
        collated = collation.apply(row, collating.shapes_of([each.shape for each in rows]))
        output, plan = collated.tensor
        self._inputs[name] = _Input((self.rows, *output.shape[2:]), rows[0].dtype, rows, plan)
        axes = resolve_axes(table.axes, len(row.shape))
        _, _, kept, before, size = plan.axes[:, self._bounds[:-1]]
        after = size - before - kept
        self._borders[name] = [_Border(int(size[0, axis]), before[:, axis], after[:, axis]) for axis in axes]
        if table.mask and collated.mask:
            self._inputs[table.mask] = self._mask(table.mask, name, collated, sorted(axes), requests)

    def _mask(
        self, name: str, owner: str, collated: collating.Batch, axes: list[int], requests: Sequence[Request]
    ) -> _Input:
        """As `collate` makes it, unless a client sent its own. That is placed as its input is."""
        assert collated.mask is not None
        (dtype_name, shape, _), plan = collated.mask
        dtype = find_dtype(dtype_name).numpy
        own = [request.inputs.get(name) for request in requests]
        if all(mask is None for mask in own):
            return _Input(shape, dtype, collated.mask_items(), plan)
        masks = [
            _ones(request.inputs[owner].shape, axes, dtype) if mask is None else mask
            for request, mask in zip(requests, own, strict=True)
        ]
        placed = collated.tensor.plan.axes.take([0, *axes], axis=2)
        return _Input(shape, dtype, self._each_row(masks), plan._replace(axes=placed))

    def _each_row(self, arrays: list[Array]) -> list[Array]:
        """Rows keep the batch axis, with a length of 1."""
        if len(arrays) < self._bounds[-1]:
            arrays = [array[row : row + 1] for array in arrays for row in range(len(array))]
        return arrays + arrays[:1] * (self.rows - len(arrays))

    def _kept(
        self, name: str, outputs: Mapping[str, Array], faults: dict[int, UpstreamFailed]
    ) -> dict[int, list[slice]]:
        """For each axis of an output that is cut, what each request keeps."""
        table, shape = self._rule.outputs.get(name), outputs[name].shape
        if table is None:
            return {}
        axes = self._rule.cut_axes(name)
        if not all(-len(shape) < axis < len(shape) for axis in axes):
            raise UpstreamFailed(f"outputs.{name}.axes is {axes}, but the upstream gave {list(shape)}")
        if table.length:
            return {axes[0]: self._within_lengths(table.length, outputs.get(table.length), shape[axes[0]], faults)}
        borders = self._borders[table.unpad or ""]
        return {axis: _in_proportion(border, shape[axis]) for axis, border in zip(axes, borders, strict=True)}

    def _within_lengths(
        self, name: str, lengths: Array | None, size: int, faults: dict[int, UpstreamFailed]
    ) -> list[slice]:
        """A request of several rows keeps as much as its longest has. One that cannot be cut is added to `faults`."""
        if lengths is None or lengths.size != self.rows or lengths.dtype.kind not in "iuf":
            raise UpstreamFailed(f"the upstream gave no output {name} with one number for each row")
        each, slices = lengths.ravel().tolist(), []
        for place, (start, stop) in enumerate(pairwise(self._bounds)):
            is_sound = all(0 <= length <= size and length == int(length) for length in each[start:stop])
            slices.append(slice(int(max(each[start:stop])) if is_sound else 0))
            if not is_sound:
                faults[place] = UpstreamFailed(f"the upstream's {name} is no length within an axis of {size}")
        return slices


def _ones(shape: tuple[int, ...], axes: list[int], dtype: np.dtype[Any]) -> Array:
    return np.broadcast_to(np.ones((), dtype), [shape[axis] for axis in (0, *axes)])


def _in_proportion(border: _Border, length: int) -> list[slice]:
    """As `unpad` cuts, with the output's length over the input's as the scale."""
    size = border.size or 1
    starts, stops = border.before * length // size, length - border.after * length // size
    return list(map(slice, starts.tolist(), stops.tolist()))
