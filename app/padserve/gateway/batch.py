"""Joins requests into one batch, and cuts the answer apart again. No I/O."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, pairwise, repeat
from operator import attrgetter, sub
from typing import Any, NamedTuple

import numpy as np

from padserve.backends.base import Backend
from padserve.core import batch as collating
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, find_dtype
from padserve.core.memory import Memory, as_bytes
from padserve.core.plan import BatchPlan
from padserve.core.schema import resolve_axes
from padserve.errors import UpstreamFailed
from padserve.formats.open_inference import InferCall, InferResult
from padserve.formats.payloads import Part
from padserve.gateway.agreement import Agreement
from padserve.gateway.cutting import Border, CutError, RowsError, by_formula, in_proportion
from padserve.gateway.request import Request
from padserve.gateway.tables import Formula, InputTable

LeastLengths = Mapping[str, Sequence[int]]
"""For some ragged inputs, a length on each of their `axes` that the batch is padded to as if a request had it."""


@dataclass(eq=False)
class About:
    """What a reply says beside its tensors. All of a batch's answers share it."""

    reply: InferResult
    """With no outputs."""
    ignored_parameters: Sequence[str]
    """Those that the batch's clients are not given."""
    formulas: dict[str, Sequence[Formula]]
    """For each output with `unpad`: its file's, or the proportion that this batch showed."""

    def __post_init__(self) -> None:
        self.version, self.url = self.reply.version, self.reply.url
        self.parameters = self._given(self.reply.parameters)
        by_output = {name: self._given(own) for name, own in self.reply.output_parameters.items()}
        self.output_parameters = {name: own for name, own in by_output.items() if own}

    @cached_property
    def all_parameters(self) -> dict[str, Any]:
        """The reply's and its outputs', by the parameter's name, for comparing with another reply's."""
        merged = dict(self.reply.parameters)
        for output, own in sorted(self.reply.output_parameters.items()):
            merged |= {name: [merged.get(name), output, value] for name, value in own.items()}
        return merged

    def _given(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in parameters.items() if name not in self.ignored_parameters}


class Answer(NamedTuple):
    """One request's part of a reply."""

    outputs: dict[str, Array]
    about: About

    def result(self) -> InferResult:
        return InferResult(self.outputs, self.about.version, self.about.parameters, self.about.output_parameters)


class BatchReply:
    """A reply, cut apart."""

    def __init__(
        self,
        outputs: Mapping[str, Array],
        bounds: list[int],
        cuts: Mapping[str, list[Array]],
        about: About,
        faults: dict[int, UpstreamFailed],
    ) -> None:
        """A request has the rows between two `bounds`. `cuts` has each request's view of the outputs that are cut.

        `faults` is by a request's place in the batch.
        """
        self.outputs, self._bounds, self._cuts, self.about, self.faults = outputs, bounds, cuts, about, faults
        self.row_bytes = sum([math.inf if x.dtype.hasobject else x.nbytes / len(x) for x in outputs.values()])
        """The most that a row takes."""

    def answer(self, place: int) -> Answer:
        rows, cuts = slice(self._bounds[place], self._bounds[place + 1]), self._cuts
        return Answer(
            {name: cuts[name][place] if name in cuts else x[rows] for name, x in self.outputs.items()}, self.about
        )

    def shapes(self) -> Iterator[tuple[tuple[int, ...], ...]]:
        """For each request, those of its outputs."""
        counts, by_output = list(map(sub, self._bounds[1:], self._bounds)), list[Iterator[tuple[int, ...]]]()
        for name, output in self.outputs.items():
            if name in self._cuts:
                by_output.append(map(attrgetter("shape"), self._cuts[name]))
            else:
                by_output.append(zip(counts, *map(repeat, output.shape[1:]), strict=False))
        return zip(*by_output, strict=True)

    def elements(self) -> Iterator[tuple[Part, ...]]:
        """For each request, the bytes of its outputs, which must all be numbers."""
        by_output: list[Iterator[Part]] = []
        for name, output in self.outputs.items():
            if name in self._cuts:
                by_output.append(map(np.ndarray.tobytes, self._cuts[name]))
            else:
                offsets = (np.array(self._bounds) * output[0].nbytes).tolist()
                by_output.append(map(as_bytes(output).data.__getitem__, map(slice, offsets, offsets[1:])))
        return zip(*by_output, strict=True)


class _Input(NamedTuple):
    """One input of the batch, before it is made."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    items: Sequence[Any]
    plan: BatchPlan | None = None
    """With none, the items are joined as they are."""


class Batch:
    def __init__(self, agreement: Agreement, requests: Sequence[Request], least: LeastLengths | None = None) -> None:
        self.agreement, self._rule, self._requests = agreement, agreement.rule, requests
        self._plans = [request.plan for request in requests]
        self._bounds = [0, *accumulate([plan.rows for plan in self._plans])]
        self.client_rows = self._bounds[-1]
        self.rows = agreement.limits.filled(self.client_rows)
        """With the filler, which repeats the first row."""
        self.content = sum([plan.rows * plan.content for plan in self._plans])
        self.call = self._joint_call()
        self._inputs: dict[str, _Input] = {}
        self.borders: dict[str, list[Border]] = {}
        first = requests[0]
        for name in first.inputs:
            if name in self._rule.letterboxes:
                self._add_letterboxed(name)
            elif name in self._rule.ragged:
                self._add_ragged(name, self._rule.ragged[name], (least or {}).get(name))
            elif name not in first.plan.aligned:
                self._add_plain(name)
        sent = [each for name, each in self._inputs.items() if name not in self._rule.made_inputs]
        self.elements = sum([math.prod(each.shape) for each in sent])
        """In all inputs but those that the gateway makes."""
        # `join` may run later, when a client has left and its request is empty, so all that it needs is taken here.
        self._counted: dict[str, tuple[str, Array]] = {}
        """For each input of positions, its mask and the rows that sent none of their own."""
        self._scaled: dict[str, tuple[Array, int]] = {}
        """For each input of fractions, the length that each row's is a fraction of, and the padded length."""
        for name, table in reversed(self._rule.ragged.items()):  # Of inputs that share a made one, the first decides.
            if table.positions:
                is_made = self._for_each_row([table.positions not in plan.shapes for plan in self._plans])
                self._counted[table.positions] = table.mask or table.positions, is_made
            if table.fractions:
                self._scaled[table.fractions] = self._lengths_of_fractions(name, table)
        self._requests = ()

    def _joint_call(self) -> InferCall:
        """It asks for every output that a request wants."""
        calls, wanted = {request.call for request in self._requests}, list[str]()
        if all(call.wanted for call in calls):
            wanted = sorted(self._rule.upstream_outputs({name for call in calls for name in call.wanted}))
        first = self._requests[0].call
        joint = copy(first)
        joint.wanted = dict.fromkeys(wanted, True)
        return joint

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
        for name, (mask, is_made) in self._counted.items():  # They were made as a mask is.
            is_content = joined[mask][is_made] != 0
            joined[name][is_made] = np.where(is_content, is_content.cumsum(axis=1) - 1, 0)
        for name, (lengths, size) in self._scaled.items():
            fractions = joined[name].reshape(self.rows)
            fractions[:] = fractions.astype(np.float64) * lengths / max(size, 1)
        return joined

    def forget_requests(self) -> None:
        """Once it is joined. A request whose client leaves can then be freed while the upstream has the batch."""
        self._inputs = {}

    def cut(self, reply: InferResult) -> BatchReply:
        """Raises `UpstreamFailed` if the reply cannot be this batch's."""
        for name, output in reply.outputs.items():
            if output.shape[:1] != (self.rows,):
                raise RowsError(f"the upstream gave {name} the shape {list(output.shape)}, for {self.rows} rows")
        faults: dict[int, UpstreamFailed] = {}
        formulas: dict[str, Sequence[Formula]] = {}
        cuts = {}
        for name, output in reply.outputs.items():
            if kept := self._kept(name, reply.outputs, faults, formulas):
                others = [kept.get(axis) or repeat(slice(None)) for axis in range(1, max(kept) + 1)]
                rows = map(slice, self._bounds, self._bounds[1:])
                cuts[name] = list(map(output.__getitem__, zip(rows, *others, strict=False)))
        ignored = (self._rule.batch.ignore_parameters or ()) if len(self._plans) > 1 else ()
        about = About(reply._replace(outputs={}), ignored, formulas)
        return BatchReply(reply.outputs, self._bounds, cuts, about, faults)

    def _add_plain(self, name: str) -> None:
        arrays = [request.inputs[name] for request in self._requests]
        arrays += [arrays[0][:1]] * (self.rows - self._bounds[-1])
        self._inputs[name] = _Input((self.rows, *arrays[0].shape[1:]), arrays[0].dtype, arrays)

    def _add_letterboxed(self, name: str) -> None:
        self._add_plain(name)
        by_axis = np.array([request.borders[name] for request in self._requests]).transpose(1, 2, 0)
        sizes = [self._inputs[name].shape[axis] for axis in self._rule.inputs[name].changed_axes]
        self.borders[name] = [Border(size, *pair) for size, pair in zip(sizes, by_axis, strict=True)]

    def _add_ragged(self, name: str, table: InputTable, least: Sequence[int] | None) -> None:
        first, rows, shapes = self._requests[0], self._rows_of(name), self._row_shapes(name)
        dtype, shape = first.inputs[name].dtype, (1, *first.plan.shapes[name][1:])
        row = Descriptor(find_dtype(dtype).name, shape, first.call.quantizations.get(name))
        axes = resolve_axes(table.axes, len(shape))
        for axis, length in zip(axes, least or (), strict=False):
            shapes.longest[axis] = max(shapes.longest[axis], length)
        output, plan = table.collation.apply(row, shapes).tensor
        self._inputs[name] = _Input((self.rows, *output.shape[2:]), dtype, rows, plan)
        _, _, kept, before, size = plan.axes[:, self._bounds[:-1]]
        after = size - before - kept
        self.borders[name] = [Border(output.shape[1 + axis], before[:, axis], after[:, axis]) for axis in axes]
        for made in (table.mask, table.positions):
            if made and made not in self._inputs:
                self._inputs[made] = self._collated_mask(made, table, row, shapes) or self._own_masks(
                    made, name, plan, sorted(axes)
                )

    def _collated_mask(self, name: str, table: InputTable, row: Descriptor, shapes: collating.Shapes) -> _Input | None:
        """As `collate` makes it. None if a client sent its own."""
        if any(name in plan.shapes for plan in self._plans):
            return None
        dtype = find_dtype(self._requests[0].plan.aligned[name])
        collated = table.collation.model_copy(update={"mask": dtype.name}).apply(row, shapes)
        assert collated.mask is not None
        return _Input(collated.mask.output.shape, dtype.numpy, collated.mask_items(), collated.mask.plan)

    def _own_masks(self, name: str, owner: str, placed: BatchPlan, axes: list[int]) -> _Input:
        """They are placed as their input is, beside ones for the requests that sent none."""
        dtype = find_dtype(self._requests[0].plan.aligned[name])
        if all(name in plan.shapes for plan in self._plans):
            masks = self._rows_of(name)
        else:
            own_or_ones = [
                each.inputs[name] if name in each.plan.shapes else _ones(each.plan.shapes[owner], axes, dtype.numpy)
                for each in self._requests
            ]
            masks = self._each_row(own_or_ones)
        width, shape = dtype.numpy.itemsize, tuple(self._inputs[owner].shape[axis] for axis in (0, *axes))
        plan = BatchPlan(width, "constant", bytes(width), placed.axes.take([0, *axes], axis=2))
        return _Input(shape, dtype.numpy, masks, plan)

    def _rows_of(self, name: str) -> Sequence[Memory]:
        """An input's rows, filler included. Where each request has one, its bytes serve as they are."""
        if len(self._requests) < self.client_rows:
            return self._each_row([request.inputs[name] for request in self._requests])
        return self._each_row([request.elements_of(name) for request in self._requests])

    def _row_shapes(self, name: str) -> collating.Shapes:
        lengths = chain.from_iterable([plan.shapes[name] for plan in self._plans])
        each = np.fromiter(lengths, np.int64).reshape(len(self._plans), -1)
        each[:, 0] = 1
        return collating.Shapes(self._for_each_row(each), each.min(axis=0).tolist(), each.max(axis=0).tolist())

    def _each_row(self, arrays: list[Any]) -> Sequence[Memory]:
        """From an item for each request, which must be an array if any has several rows. Rows keep the batch axis."""
        if len(arrays) < self._bounds[-1]:
            arrays = [array[row : row + 1] for array in arrays for row in range(len(array))]
        return arrays + arrays[:1] * (self.rows - len(arrays))

    def _for_each_row(self, values: Sequence[Any] | Array) -> Array:
        """From a value for each request."""
        if len(values) == self.rows:
            return np.asarray(values)
        return np.concatenate([values, values[:1]]).repeat(np.diff([*self._bounds, self.rows]), axis=0)

    def _lengths_of_fractions(self, name: str, table: InputTable) -> tuple[Array, int]:
        """A client's own are fractions of the length that it sent. Made ones are 1, of what `trim` left."""
        [(size, before, after)] = self.borders[name]
        lengths = [
            kept if table.fractions in request.plan.made else request.client_length(name, table)
            for request, kept in zip(self._requests, (size - before - after).tolist(), strict=True)
        ]
        return self._for_each_row(lengths), size

    def _kept(
        self,
        name: str,
        outputs: Mapping[str, Array],
        faults: dict[int, UpstreamFailed],
        formulas: dict[str, Sequence[Formula]],
    ) -> dict[int, list[slice]]:
        """For each axis of an output that is cut, what each request keeps. It adds to `faults` and `formulas`."""
        table, shape, axes = self._rule.outputs.get(name), outputs[name].shape, self._rule.cut_axes(name)
        if table is None or name in self.call.output_parameters:  # Classes have none of the output's axes.
            return {}
        if not all(-len(shape) < axis < len(shape) for axis in axes):
            raise CutError(
                f"{self.agreement.file.file}: outputs.{name}.axes is {axes}, but the upstream gave {list(shape)}"
            )
        axes = [axis % len(shape) for axis in axes]
        if table.length:
            return {axes[0]: self._within_lengths(table.length, outputs.get(table.length), shape[axes[0]], faults)}
        cut = self._rule.cuts[name]
        borders, align = self.borders[cut.source], self._rule.inputs[cut.source].align
        if not cut.formulas:
            formulas[name] = [_proportion(shape[axis], border.size) for axis, border in zip(axes, borders, strict=True)]
            return {axis: in_proportion(border, shape[axis]) for axis, border in zip(axes, borders, strict=True)}
        formulas[name], kept = cut.formulas, {}
        for axis, border, formula in zip(axes, borders, cut.formulas, strict=True):
            if formula.of(border.size) != shape[axis]:
                keys = ", ".join(f"outputs.{name}.{key}" for key in table.formula_keys)
                raise CutError(
                    f"{self.agreement.file.file}: by {keys}, a length of {border.size} gives {formula.of(border.size)} "
                    f"on axis {axis}, but the upstream gave {list(shape)}"
                )
            kept[axis] = by_formula(border, formula, align)
        return kept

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


def _proportion(output_length: int, input_length: int) -> Formula:
    """It rounds up, as `unpad` keeps every element that overlaps the content."""
    stride = max(input_length, 1)
    return Formula(output_length, stride - 1, stride)
