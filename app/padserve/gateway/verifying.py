"""Compares the upstream's own answer to a sample with the gateway's from batches that pad it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from padserve.core.dtypes import Array, find_dtype
from padserve.errors import InvalidRequest
from padserve.gateway.cutting import CutError, RowsError
from padserve.gateway.request import Request, count_rows
from padserve.gateway.rule import Rule
from padserve.gateway.trials import Sample, Tensors, Trials
from padserve.gateway.upstreams.base import RefusalError

_Lengths = dict[str, list[int]]
"""For each ragged input, those of its `axes`."""
_Growth = Callable[[int, int], int]
"""From a length, and its place among the sample's distinct lengths, to a longer one."""
_STEPS = 8
"""Up to half as long again. A wrong formula or axis is often right at one length, and seldom at so many."""


async def verify(trials: Trials, sample: Sample) -> dict[str, Any]:
    """The reply of `POST /v1/verify/NAME`."""
    if sample.call.is_in_sequence:
        raise InvalidRequest("a request with a sequence_id is never repeated, so it cannot be verified", "parameters")
    notes: list[str] = []
    sample = _first_rows(trials, sample, notes)
    rule, parts = trials.agreement.rule, trials.parts_of(sample)
    own = unpadded_lengths = _lengths(rule, sample.inputs)
    try:
        unpadded = await trials.as_it_is(sample)
    except RefusalError as refusal:
        unpadded_lengths = _fitted(rule, own)
        if unpadded_lengths == own:
            raise
        notes.append(
            f"the upstream refuses it as it is ({refusal.message}), so the first answer has fit's padding, "
            f"to {_spell(unpadded_lengths)}, and what that padding does is not checked"
        )
        unpadded = await trials.alone(sample)

    comparisons: list[dict[str, Any]] = []
    refusals = []
    has_room = count_rows(sample.inputs) < trials.agreement.limits.max_size
    for least, is_last_resort in _lengths_to_try(rule, own, _longest(rule, parts), unpadded_lengths, has_room):
        if is_last_resort and comparisons:
            break
        company = [_company(rule, sample, least)] if has_room else []
        about = {"lengths": own, "padded": _fitted(rule, least)}
        try:
            outcome, *_ = await trials.together([sample, *company], least)
            differences = outcome.differences_from(unpadded, rule.batch.ignore_parameters or ())
            comparisons.append(about | {"outputs": {name: each._asdict() for name, each in differences.items()}})
        except (CutError, RowsError) as error:
            comparisons.append(about | {"outputs": {}, "fault": error.message})
        except RefusalError as refusal:
            refusals.append(f"the upstream refuses it padded to {_spell(_fitted(rule, least))}: {refusal.message}")
    if not comparisons:
        notes.append(refusals[0] if refusals else _why_not(rule))
    elif not any(not each.dtype.hasobject and find_dtype(each.dtype).is_float for each in unpadded.outputs.values()):
        notes.append("no output is a float, and a wrong file often leaves a label as it is, so verify many samples")
    return {"comparisons": comparisons, "notes": notes}


def _first_rows(trials: Trials, sample: Sample, notes: list[str]) -> Sample:
    """As many as leave room for company in a batch."""
    rows = max(trials.agreement.limits.max_size - 1, 1)
    if count_rows(sample.inputs) <= rows:
        return sample
    notes.append(f"only its first {rows} rows are compared, since a batch has {trials.agreement.limits.max_size}")
    return sample._replace(inputs={name: array[:rows] for name, array in sample.inputs.items()})


def _lengths_to_try(
    rule: Rule, own: _Lengths, trimmed: _Lengths, unpadded: _Lengths, has_room: bool
) -> Iterator[tuple[_Lengths, bool]]:
    """Lengths to pad to, no two alike, each with whether it is only for when the model refuses all the others."""
    if not own:
        yield from [({}, False)] if has_room else []
        return
    wishes = [_grown(rule, own, partial(_by_steps, step)) for step in range(_STEPS, 0, -1)]
    wishes += [_grown(rule, lengths, _by_a_little) for lengths in (own, _fitted(rule, own), trimmed)]
    doubled = _grown(rule, _fitted(rule, own), lambda length, place: 2 * length)  # For a model that is choosy.
    tried = [unpadded]
    for least, is_last_resort in [*((wish, False) for wish in wishes), (doubled, True)]:
        if (padded := _fitted(rule, least)) not in tried:
            tried.append(padded)
            yield least, is_last_resort


def _by_steps(steps: int, length: int, place: int) -> int:
    return length + max(math.ceil(length * steps / (2 * _STEPS)), 1)


def _by_a_little(length: int, place: int) -> int:
    return length + 1 + place


def _grown(rule: Rule, lengths: _Lengths, growth: _Growth) -> _Lengths:
    """As far as `fit` allows. Lengths that are equal stay so, since the model may need that."""
    places = list(dict.fromkeys((index, length) for each in lengths.values() for index, length in enumerate(each)))
    wished = {
        name: [growth(n, places.index((index, n))) for index, n in enumerate(each)] for name, each in lengths.items()
    }
    return {name: list(map(min, wished[name], padded)) for name, padded in _fitted(rule, wished).items()}


def _lengths(rule: Rule, inputs: Tensors) -> _Lengths:
    tables = {name: table for name, table in rule.ragged.items() if name in inputs}
    return {name: [inputs[name].shape[axis] for axis in table.changed_axes] for name, table in tables.items()}


def _longest(rule: Rule, parts: list[Request]) -> _Lengths:
    each = [_lengths(rule, part.inputs) for part in parts]
    return {name: np.max([lengths[name] for lengths in each], axis=0).tolist() for name in each[0]}


def _fitted(rule: Rule, lengths: _Lengths) -> _Lengths:
    return {name: rule.ragged[name].padded_lengths(each) for name, each in lengths.items()}


def _company(rule: Rule, sample: Sample, lengths: _Lengths) -> Sample:
    """A row of those lengths, made of the sample's first. Its values differ, so that a model that mixes rows shows."""
    aligned = {name for table in rule.ragged.values() for name in (table.mask, table.positions)}
    inputs = {name: array[:1] for name, array in sample.inputs.items() if name not in aligned}
    for name, row in inputs.items():
        if name in rule.ragged:
            row = _lengthened(row, rule.ragged[name].changed_axes, lengths[name])
        if name not in rule.made_inputs and not row.dtype.hasobject and find_dtype(row.dtype).is_float:
            row = (row * 2).astype(row.dtype)
        inputs[name] = row
    return sample._replace(inputs=inputs)


def _lengthened(row: Array, axes: list[int], lengths: list[int]) -> Array:
    """The row at these lengths, filled with its own elements, read backwards from its end."""
    for axis, length in zip(axes, lengths, strict=True):
        if not row.shape[axis]:
            row = np.insert(row, 0, 0, axis=axis)
        row = row.take(-1 - np.arange(length), axis=axis, mode="wrap")
    return row


def _why_not(rule: Rule) -> str:
    if rule.ragged:
        return "fit allows no other padding than the first answer had; give a shorter sample, if the model takes one"
    return "a batch has no room for another row, and no input is padded"


def _spell(lengths: _Lengths) -> str:
    return ", ".join(f"{name} {'x'.join(map(str, each))}" for name, each in lengths.items())
