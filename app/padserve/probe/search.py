"""Searches for the side and the fill that keep a model's answers, the simplest first, and tries the best afresh."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

from padserve.gateway.difference import BFLOAT16_TOLERANCE, DEFAULT_TOLERANCE
from padserve.probe.cases import Case, Cases, Finding
from padserve.probe.draft import Draft, Fill, spell
from padserve.probe.outputs import find_shapes
from padserve.probe.recipe import Content, Dimension, Input, Lengths, Recipe, Role
from padserve.probe.roles import Roles

_AS_GOOD = 3
"""A simpler rule is kept unless another's difference is this many times smaller."""
_LUCK_BATCHES, _LUCK_ROWS = 12, 8
"""That makes 384 rows, so a rule that is wrong for one in a hundred seldom passes."""


class Attempt(NamedTuple):
    draft: Draft
    finding: Finding


def measure(cases: Cases, draft: Draft, batch: Sequence[Case], left_out: Collection[str] = ()) -> Finding:
    """Sends the cases under the draft, in as few batches as the model allows, each padded to the longest of all.

    Every other client leaves out the inputs in `left_out`.
    """
    subject, findings = cases.subject, list[Finding]()
    lengths = [draft.recipe.lengths_in(case.request) for case in batch]
    longest = {each: max(own[each] for own in lengths) for each in draft.padded}
    if len(batch) == 1:
        longest = {each: max(each.near(1.5 * length + 1), length) for each, length in longest.items()}
    least = {name: [longest[each] for each in draft.ragged[name].values()] for name in draft.inputs}
    step = max(subject.most_rows // max(case.rows for case in batch), 1)
    for start in range(0, len(batch), step):
        some = batch[start : start + step]
        requests = [
            {name: array for name, array in case.request.items() if place % 2 == 0 or name not in left_out}
            for place, case in enumerate(some, start)
        ]
        if (outcomes := subject.together(draft.inputs, draft.outputs, requests, least)) is None:
            return Finding(True, math.inf, subject.refusal.partition("\n")[0])
        findings += map(cases.judge, some, outcomes)
    return max(findings)


def choices_of_dimensions(recipe: Recipe) -> Iterator[list[Dimension]]:
    """Sets of dimensions to pad, the fullest first. Later ones leave out what may be features or channels."""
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


def search(cases: Cases, draft: Draft, rounding: float) -> Attempt:
    """The best rule that pads the draft's dimensions. `rounding` is the difference that a batch makes with no padding.

    Each group of dimensions is searched with the others unpadded, so two lengths cost twice, and not the square.
    """
    findings = [Finding()]
    for group in draft.groups:
        batches = [
            cases.enough(map(cases.make, kind(group))) for kind in (cases.far_apart, cases.close_together, cases.short)
        ]
        draft = replace(draft, shapes=find_shapes(cases))
        if why := draft.why_uncuttable():
            return Attempt(draft, Finding(True, math.inf, why))
        draft, finding = _best_for(cases, draft, group, batches, rounding)
        findings.append(finding)
    return Attempt(draft, max(findings))


def _best_for(
    cases: Cases, draft: Draft, group: list[Dimension], batches: Sequence[list[Case]], rounding: float
) -> Attempt:
    # Where the model is told of the padding, the fill does not count, so a small difference comes from rounding.
    is_told = any(role.dimensions[0] in group for role in draft.recipe.roles.values())
    good_enough = BFLOAT16_TOLERANCE if is_told else max(_AS_GOOD * rounding, 1e-4)
    attempts: list[Attempt] = []
    for each in _drafts(cases, draft, group, attempts):
        finding = Finding()
        for batch in batches:
            if (finding := max(finding, measure(cases, each, batch))).has_failed:
                break
        cases.subject.say(f"  {describe(each, group)}: {finding}")
        attempts.append(Attempt(each, finding))
        if not finding.has_failed and finding.difference <= good_enough:
            return attempts[-1]
    best = closest(attempts)
    passing = [each for each in attempts if not each.finding.has_failed]
    return next((each for each in passing if each.finding.difference <= _AS_GOOD * best.finding.difference), best)


def closest(attempts: Sequence[Attempt]) -> Attempt:
    return min(attempts, key=lambda attempt: attempt.finding)


def _drafts(cases: Cases, draft: Draft, group: list[Dimension], tried: Sequence[Attempt]) -> Iterator[Draft]:
    """Zeros on each side, each other fill for one input, a second fill beside the best, and then fractions.

    The caller adds each one's result to `tried`.
    """
    sides = [draft, replace(draft, at_the_start=draft.at_the_start.union(group))]
    # Padding that repeats the content nearly keeps a mean, and labels cannot tell that from keeping it.
    modes: list[Fill] = [] if cases.subject.gives_only_labels else [{"mode": m} for m in ("edge", "reflect", "wrap")]
    yield from sides
    for side in sides:
        yield from _with_another_fill(side, group, modes)
    if (best := closest(tried).draft).fills != draft.fills:
        yield from _with_another_fill(best, group, modes)

    # These come last, because their trial changes a number that may be a setting from a sample.
    recipe, role = draft.recipe, Role("fractions", (group[0],))
    numbers = [name for name, each in recipe.inputs.items() if each.is_one_number and each.is_float]
    if len(group) == 1 and group[0] not in _described(draft):
        names = [name for name in numbers if all(0 < row.item() <= 1 for row in recipe.inputs[name].sampled)]
        names = [name for name in names if name not in recipe.roles]
        hiding = [name for name in names if Roles(cases.subject, recipe).as_a_count(name, "fractions") == role]
        for name, side in product(hiding or names, sides):
            yield replace(side, recipe=replace(recipe, roles=recipe.roles | {name: role}))


def _with_another_fill(draft: Draft, group: list[Dimension], modes: list[Fill]) -> Iterator[Draft]:
    for name in draft.inputs:
        is_open = name not in draft.recipe.roles and name not in draft.fills
        if is_open and set(draft.ragged[name].values()) <= set(group):
            for fill in _fills(draft.recipe.inputs[name], modes):
                yield replace(draft, fills={**draft.fills, name: fill})


def _fills(each: Input, modes: list[Fill]) -> list[Fill]:
    if each.dtype == bool:
        return [{"pad_value": True}, *modes[:1]]
    if each.is_float:
        return [*({"pad_value": value} for value in (-math.inf, math.inf, 1.0, -1.0)), *modes]
    # Samples that their clients had padded end or begin with the model's own pad id. Others pad with their last id.
    ends = Counter(row.flat[place].item() for row in each.sampled for place in (-1, 0))
    ids = dict.fromkeys([1, 2, 3, *dict(ends.most_common(3)), each.largest])
    return [*({"pad_value": value} for value in ids if value and value <= each.largest), *modes]


def describe(draft: Draft, group: Sequence[Dimension]) -> str:
    """How a draft pads these dimensions, in a few words."""
    words = []
    for name, table in draft.inputs.items():
        if set(draft.ragged[name].values()) <= set(group):
            fill = table.get("mode") or spell(table.get("pad_value", 0))
            made = "".join(f", {key} {made}" for key, made in draft.made.get(name, {}).items())
            words.append(f"{name} with {fill}{made}")
    return f"at the {'start' if group[0] in draft.at_the_start else 'end'}, {'; '.join(words)}"


def check(cases: Cases, draft: Draft, samples: Sequence[Case]) -> Finding:
    """Holds a draft to batches that the search has not seen, and stops at the first that fails."""
    cases, finding = Cases(cases.subject, draft.recipe, cases.tolerance), Finding()

    def passes(title: str, batch: Sequence[Case], left_out: Collection[str] = ()) -> bool:
        nonlocal finding
        cases.subject.say(f"  {title}: {(found := measure(cases, draft, batch, left_out))}")
        finding = max(finding, found)
        return not finding.has_failed

    if not all(passes(*each) for each in _fresh_batches(cases, draft, samples)) or not draft.padded:
        return finding
    # A nearly right rule seldom changes a label, and one that leaks a little now and then leaks more. The gateway's
    # own few trials would miss both. The content is plain noise, since the other styles hide a fill that repeats it.
    may_leak = not _described(draft) and finding.difference > DEFAULT_TOLERANCE / 20
    rows = _LUCK_ROWS if cases.subject.is_narrow else None
    for number in range(_LUCK_BATCHES if cases.subject.gives_only_labels or may_leak else 0):
        all_lengths = (cases.short if number % 2 else cases.far_apart)(draft.padded)
        if not passes("to rule out luck", cases.enough(cases.make(each, rows, "plain") for each in all_lengths)):
            break
    return finding


def _fresh_batches(
    cases: Cases, draft: Draft, samples: Sequence[Case]
) -> Iterator[tuple[str, Sequence[Case], Collection[str]]]:
    """Each has a title, its cases, and the inputs that half of its clients leave out."""
    padded, inputs = draft.padded, draft.recipe.inputs
    if _described(draft):
        own = (cases.make(lengths, content=_some_content(draft, lengths)) for lengths in cases.far_apart(padded))
        yield "requests with padding of their own", cases.enough(own), ()
    yield "lengths far apart", cases.enough(map(cases.make, cases.far_apart(padded))), draft.made_names
    extremes = [{each: each.near(times * each.usual) for each in padded} for times in (0, 1.5)]
    yield "the shortest beside a long one", cases.enough(map(cases.make, extremes * 2)), draft.made_names
    # The gateway requires an input that others follow.
    leaders = [name for name, table in draft.inputs.items() if "axes" in table and name not in draft.recipe.roles]
    if optional := [name for name, each in inputs.items() if each.is_optional and name not in leaders]:
        bare = (cases.make(lengths, without=optional) for lengths in cases.far_apart(padded))
        yield "without the optional inputs", cases.enough(bare), ()
    for sample in samples:
        yield "a sample", [sample], ()


def _described(draft: Draft) -> list[Dimension]:
    """The padded dimensions on which a client can say that it has padded."""
    roles = [role for role in draft.recipe.roles.values() if role.kind != "positions"]
    return [each for role, each in product(roles, draft.padded) if each in role.dimensions]


def _some_content(draft: Draft, lengths: Lengths) -> Content:
    content = {}
    for each in _described(draft):
        # A model that sizes its mask by the longest content takes a content of 1 by broadcasting, and wrongly.
        least = max(each.taken[0] if isinstance(each.taken, range) and each.taken.step == 1 else 1, 2)
        length = lengths[each]
        kept = int(draft.recipe.rng.integers(least, length)) if least < length else length
        content[each] = slice(length - kept, length) if each in draft.at_the_start else slice(0, kept)
    return content
