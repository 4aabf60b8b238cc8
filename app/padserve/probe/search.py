"""Searches for the side and the fill that keep a model's answers, the simplest first."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from padserve.probe.batches import Finding, measure, worst_of
from padserve.probe.cases import Case, Cases
from padserve.probe.content import find_last_id
from padserve.probe.draft import Draft, Fill
from padserve.probe.hints import possible_roles
from padserve.probe.recipe import Dimension, Input, Recipe, Role
from padserve.probe.subject import Subject
from padserve.probe.writing import spell

_AS_GOOD = 3
"""A simpler rule is kept unless another's difference is this many times smaller."""
_MOST_CHANGES, _MOST_ROUNDING = 3, 0.02
_MODES = ("edge", "reflect", "wrap")


class Attempt(NamedTuple):
    draft: Draft
    finding: Finding


def choices_of_dimensions(recipe: Recipe) -> Iterator[list[Dimension]]:
    """What to pad. A model may take any number of features or channels, and padding those need not be harmless."""
    described = {each for role in recipe.roles.values() for each in role.dimensions}
    ragged = [set(recipe.ragged_axes(name).values()) for name in recipe.inputs if name not in recipe.roles]
    beside = {each for own in ragged if own & described for each in own - described}
    dimensions = [each for each in recipe.dimensions if each not in beside]
    yield dimensions
    doubtful = [each for each in dimensions if each not in described and _may_be_features(recipe, each)]
    for count in (1, 2):
        for dropped in combinations(doubtful, count):
            if count < len(dimensions):
                yield [each for each in dimensions if each not in dropped]


def _may_be_features(recipe: Recipe, dimension: Dimension) -> bool:
    return all(recipe.inputs[name].is_float or len(recipe.inputs[name].shape) > 2 for name, _ in dimension.slots)


class Search:
    """Each group of dimensions is searched with the others unpadded, so two lengths cost twice, and not the square."""

    def __init__(self, subject: Subject, cases: Cases, tolerance: float, rounding: float) -> None:
        """`rounding` is the difference that a batch makes with no padding."""
        self._subject, self._cases, self._tolerance = subject, cases, tolerance
        self._exact = min(max(_AS_GOOD * rounding, 1e-5), tolerance)
        self._batches: dict[tuple[Dimension, ...], list[list[Case]]] = {}

    def remember(self, draft: Draft, batch: list[Case]) -> None:
        """A batch that refuted the draft. With several groups it would not tell which was at fault."""
        if len(draft.groups) == 1:
            self._batches[tuple(draft.groups[0])].insert(0, batch)

    def best(self, draft: Draft) -> Attempt:
        """Each call adds a batch to those that a rule must pass."""
        findings = []
        for group in draft.groups:
            batches = self._batches.setdefault(tuple(group), [])
            batches.append(self._cases.enough([self._cases.make(lengths) for lengths in self._cases.spread(group)]))
            draft, finding = self._best_for(draft, group, batches)
            findings.append(finding)
        return Attempt(draft, worst_of(*findings))

    def _best_for(self, draft: Draft, group: list[Dimension], batches: Sequence[list[Case]]) -> Attempt:
        attempts: list[Attempt] = []
        # Where the model is told of the padding, the fill does not count, so a small difference comes from rounding.
        is_told = any(role.dimensions[0] in group for role in draft.recipe.roles.values())
        for attempt in self._attempts(draft, group, batches):
            if attempt.finding.difference <= (min(_MOST_ROUNDING, self._tolerance) if is_told else self._exact):
                return attempt
            attempts.append(attempt)
        least = min(attempt.finding.difference for attempt in attempts)
        good_enough = min(_AS_GOOD * least, self._tolerance) if least <= self._tolerance else least
        return next(attempt for attempt in attempts if attempt.finding.difference <= good_enough)

    def _attempts(self, draft: Draft, group: list[Dimension], batches: Sequence[list[Case]]) -> Iterator[Attempt]:
        """Zeros on each side, then each single change to those, then further changes to the best so far."""
        sides = [draft, replace(draft, at_the_start=draft.at_the_start.union(group))]
        # Padding that repeats the content nearly keeps a mean, and labels cannot tell that from keeping it.
        modes: list[Fill] = [] if self._subject.gives_only_labels else [{"mode": mode} for mode in _MODES]
        attempts, drafts = [], sides
        for step in range(_MOST_CHANGES + 1):
            for each in drafts:
                attempts.append(self._try(each, group, batches))
                yield attempts[-1]
            best = min(attempts, key=lambda attempt: attempt.finding.difference).draft
            if step and not any(best is each for each in drafts):
                break
            starts = [best] if step else sides
            drafts = [changed for each in starts for changed in _changes(each, group, modes)]
        # Some models pad with their last id. Finding it takes many requests, so it is the last guess.
        name = next(name for name in draft.inputs if set(draft.ragged[name].values()) <= set(group))
        needs_an_id = name not in draft.made and not draft.recipe.inputs[name].is_float
        if needs_an_id and (last := find_last_id(self._subject, draft.recipe, name)):
            for side in sides:
                yield self._try(replace(side, fills={**side.fills, name: {"pad_value": last}}), group, batches)

    def _try(self, draft: Draft, group: list[Dimension], batches: Sequence[list[Case]]) -> Attempt:
        finding = Finding()
        for batch in batches:
            finding = worst_of(measure(self._subject, draft, batch), finding)
            if finding.difference > self._tolerance:
                break
        self._subject.say(f"  {describe(draft, group)}: {finding}")
        return Attempt(draft, finding)


def _changes(draft: Draft, group: list[Dimension], modes: list[Fill]) -> Iterator[Draft]:
    """Unlike the other made inputs, a client's own fractions are changed by the gateway, so a batch does show them."""
    recipe, role = draft.recipe, Role("fractions", (group[0],))
    for name, each in recipe.inputs.items():
        if name in recipe.roles or name in draft.fills:
            continue
        if name in draft.inputs and set(draft.ragged[name].values()) <= set(group):
            yield from (replace(draft, fills={**draft.fills, name: fill}) for fill in _fills(each, modes))
        elif len(group) == 1 and "fractions" in possible_roles(each) and role not in recipe.roles.values():
            yield replace(draft, recipe=replace(recipe, roles=recipe.roles | {name: role}))


def _fills(each: Input, modes: list[Fill]) -> list[Fill]:
    if each.dtype == bool:
        return [{"pad_value": True}, *modes[:1]]
    # Samples that their clients had padded end or begin with the model's own pad value.
    ends = Counter(row.flat[place].item() for row in each.sampled for place in (-1, 0) if not each.is_float)
    values = [-math.inf, math.inf, 1.0, -1.0] if each.is_float else [1, 2, 3, -1, *dict(ends.most_common(3))]
    values = [value for value in dict.fromkeys(values) if value > 0 or (value and each.dtype.kind != "u")]
    return [*({"pad_value": value} for value in values), *modes]


def describe(draft: Draft, group: Sequence[Dimension]) -> str:
    """How a draft pads these dimensions, in a few words."""
    words = []
    for name, table in draft.inputs.items():
        if set(draft.ragged[name].values()) <= set(group):
            fill = table.get("mode") or spell(table.get("pad_value", 0))
            made = "".join(f", {key} {made}" for key, made in draft.made.get(name, {}).items())
            words.append(f"{name} with {fill}{made}")
    return f"at the {'start' if group[0] in draft.at_the_start else 'end'}, {'; '.join(words)}"
