"""Holds a finished draft to batches that the search has not seen: new content, new lengths and new company."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from padserve.gateway.request import count_rows
from padserve.gateway.trials import Tensors
from padserve.probe.batches import Finding, measure, worst_of
from padserve.probe.cases import CASES_IN_A_BATCH, Case, Cases
from padserve.probe.draft import Draft
from padserve.probe.recipe import Content, Dimension, Lengths
from padserve.probe.subject import Subject

_MOST_LONG_ELEMENTS, _MOST_LONG_BYTES = 1 << 14, 8 << 20
_MOST_SAMPLES = 8
_FURTHER_BATCHES, _FURTHER_ROWS = 12, 8
"""That makes 384 rows, so a rule that is wrong for one in a hundred seldom passes."""


class _Batch(NamedTuple):
    title: str
    cases: Sequence[Case | None]
    is_as_sent: bool = False
    """Otherwise half of its clients leave the made inputs out."""


class Verdict(NamedTuple):
    finding: Finding
    batch: list[Case]
    """The last one tried."""
    requests: int


class Proof:
    def __init__(self, subject: Subject, cases: Cases, draft: Draft, samples: Sequence[Tensors]) -> None:
        self._subject, self._cases, self._draft, self._samples = subject, cases, draft, samples
        self._recipe = draft.recipe

    def run(self, tolerance: float) -> Verdict:
        verdict = self._try(self._trimmed_batches() if self._draft.trims else self._batches(), tolerance)
        if verdict.finding.difference > tolerance or not self._may_be_luck(verdict, tolerance):
            return verdict
        further = self._try(self._further_batches(), tolerance)
        return Verdict(worst_of(further.finding, verdict.finding), further.batch, verdict.requests + further.requests)

    def _try(self, batches: Iterator[_Batch], tolerance: float) -> Verdict:
        """It stops at the first batch that fails."""
        finding, requests = Finding(), 0
        for title, made, is_as_sent in batches:
            batch = self._cases.enough(made)
            found = measure(self._subject, self._draft, batch, () if is_as_sent else self._draft.made_names)
            self._subject.say(f"  {title}: {found}")
            finding, requests = worst_of(found, finding), requests + len({id(case) for case in batch})
            if finding.difference > tolerance:
                break
        return Verdict(finding, batch, requests)

    def _may_be_luck(self, verdict: Verdict, tolerance: float) -> bool:
        """A nearly right rule seldom changes a label, and one that leaks a little now and then leaks more."""
        may_leak = not self._described() and verdict.finding.difference > tolerance / 20
        return bool(self._draft.padded) and (self._subject.gives_only_labels or may_leak)

    def _further_batches(self) -> Iterator[_Batch]:
        """Their content is plain noise, since the other styles repeat themselves, and so hide a padding that does."""
        rows = max(min(_FURTHER_ROWS, self._subject.most_rows // 2), 1) if self._subject.is_narrow else None
        padded, trims = self._draft.padded, self._draft.trims
        for number in range(1, _FURTHER_BATCHES + 1):
            all_lengths = self._cases.spread(padded) if number % 2 else self._fairly_short_ones()
            cases = [
                self._cases.make(lengths, rows, "plain", self._some_content(lengths) if trims else {})
                for lengths in all_lengths
            ]
            yield _Batch(f"to rule out luck, {number} of {_FURTHER_BATCHES}", cases, trims)

    def _batches(self) -> Iterator[_Batch]:
        padded, spread = self._draft.padded, self._cases.spread
        yield _Batch("lengths far apart", self._make(spread(padded)))
        yield _Batch("lengths close together", self._make(self._close_together()))
        yield _Batch("short requests beside a long one", [self._long_one(), *self._make(self._short_ones(), rows=1)])
        yield _Batch("short requests together", self._make(self._fairly_short_ones()))
        yield _Batch("a crowd", self._cases.crowd(self._cases.enough(self._make(spread(padded)))))
        if self._described():
            yield _Batch("requests with padding of their own", self._padded_by_clients(), is_as_sent=True)
        if optional := list(filter(self._may_be_left_out, self._recipe.inputs)):
            yield _Batch("without the optional inputs", self._make(spread(padded), without=optional))
        if self._samples:
            yield _Batch("the samples", self._of_samples(), is_as_sent=True)

    def _trimmed_batches(self) -> Iterator[_Batch]:
        for _ in range(2):
            yield _Batch("requests with padding of their own, trimmed", self._padded_by_clients(), is_as_sent=True)
        if self._samples:
            yield _Batch("the samples, trimmed", self._of_samples(), is_as_sent=True)

    def _make(
        self, all_lengths: Iterator[Lengths], rows: int | None = None, without: Collection[str] = ()
    ) -> list[Case | None]:
        return [self._cases.make(lengths, rows, without=without) for lengths in all_lengths]

    def _close_together(self) -> Iterator[Lengths]:
        """A stride or a kernel's edge is often right under much padding, and wrong under a little."""
        rng, places = self._recipe.rng, {}
        for each in self._draft.padded:
            first = each.taken.index(each.near(each.usual * rng.uniform(0.3, 0.8)))
            places[each] = (first + rng.permutation(CASES_IN_A_BATCH)) % len(each.taken)
        for case in range(CASES_IN_A_BATCH):
            yield {each: each.taken[own[case]] for each, own in places.items()}

    def _short_ones(self) -> Iterator[Lengths]:
        for place in (0, 1, 4):
            yield {each: each.taken[min(place, len(each.taken) - 1)] for each in self._draft.padded}

    def _fairly_short_ones(self) -> Iterator[Lengths]:
        """Padding that repeats the content keeps its mean, unless it stops part of the way through."""
        for times, more in ((1, 1), (1.4, 2), (1.9, 3), (2.6, 4)):
            yield {each: each.near(times * each.taken[0] + more) for each in self._draft.padded}

    def _long_one(self) -> Case | None:
        """As long as is cheap, since some models change their ways past a length."""
        row_bytes = 4 * sum(math.prod(max(shapes)) for shapes in self._subject.row_shapes.values())
        for times in (12, 5, 2) if row_bytes < _MOST_LONG_BYTES else (2,):
            lengths = {each: each.near(times * each.usual + 1) for each in self._draft.padded}
            is_cheap = self._recipe.elements(lengths) <= _MOST_LONG_ELEMENTS
            if (is_cheap or times == 2) and (case := self._cases.make(lengths, 1)):
                return case
        return None

    def _described(self) -> set[Dimension]:
        """The dimensions on which a client can say that it has padded."""
        roles = [role for role in self._recipe.roles.values() if role.kind != "positions"]
        return {each for role in roles for each in role.dimensions if each in self._draft.padded}

    def _padded_by_clients(self) -> list[Case | None]:
        spread = self._cases.spread(self._draft.padded)
        return [self._cases.make(lengths, content=self._some_content(lengths)) for lengths in spread]

    def _some_content(self, lengths: Lengths) -> Content:
        content = {}
        for each in self._described():
            # A model that sizes its mask by the longest content takes a content of 1 by broadcasting, and wrongly.
            least = max(each.taken[0] if isinstance(each.taken, range) and each.taken.step == 1 else 1, 2)
            length = lengths[each]
            kept = int(self._recipe.rng.integers(least, length)) if least < length else length
            content[each] = slice(length - kept, length) if each in self._draft.at_the_start else slice(0, kept)
        return content

    def _may_be_left_out(self, name: str) -> bool:
        """The gateway requires an input that others follow."""
        is_leader = "axes" in self._draft.inputs.get(name, {}) and name not in self._recipe.roles
        return self._recipe.inputs[name].is_optional and not is_leader

    def _of_samples(self) -> list[Case | None]:
        """With what the server requires and they leave out, and beside made-up requests."""
        cases, rows = [], max(self._subject.most_rows // 2, 1)
        for sample in self._samples[:_MOST_SAMPLES]:
            own = {name: array[:rows] for name, array in sample.items()}
            lengths = {each: length for each, length in self._recipe.lengths_in(own).items() if length}
            made = self._recipe.make(lengths, count_rows(own))
            required = {name: array for name, array in made.items() if not self._recipe.inputs[name].is_optional}
            cases.append(self._cases.ask(required | own))
        longer = {each: each.near(1.5 * length + 1) for each, length in lengths.items() if each in self._draft.padded}
        return [*cases, self._cases.make(lengths | longer, 1)]
