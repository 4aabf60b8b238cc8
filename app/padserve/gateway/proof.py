"""What trials have shown of one kind of request on one server, and which trial is due next. No I/O, and no clock.

A trial compares a request's answer alone with its answer from a padded batch. Requests go alone until eight trials in a
row have passed. After that, a batch is padded only as far as a trial has been, and audits repeat the comparison.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

TRIALS_OF_A_PROOF = 8
_FAILURES_OF_A_DRIFT = 3
_FIRST_AUDITS = 8
_DEEP_PADDING = 4
"""A row that kept its answer when padded to this many times its length vouches for rows this many times as short."""

Lengths = tuple[int, ...]


class Span(NamedTuple):
    """The lengths of some rows, with an entry for each ragged axis."""

    shortest: Lengths
    longest: Lengths
    """Where rows are trimmed, the lengths as they were sent follow, and then how much was cut."""


class Scale(NamedTuple):
    """What one reply showed of an output that is cut in proportion."""

    output: str
    axis: int
    input_length: int
    output_length: int


class Harm(Enum):
    """What a failed comparison found."""

    VALUES = "other values"
    SHAPE = "another shape"
    ROWS = "a wrong number of rows"


class Proof:
    def __init__(self, audit_every: int, is_waived: bool = False) -> None:
        """If it `is_waived`, every batch is allowed, and a drift is only reported."""
        self._audit_every, self._is_waived = audit_every, is_waived
        self.version: str | None = None
        """Of the model that the trials were run on."""
        self.parameters: Mapping[str, Any] = {}
        """Those of the replies in the trials."""
        self.scales: set[Scale] = set()
        """Those of the trials' answers alone."""
        self.trials_under_way = 0
        self.has_drifted = False
        self.too_long: list[Lengths] = []
        """Lengths past the proven ones at which a trial has failed."""
        self._passed: list[Span] = []
        """How the proven lengths have grown. The last is in force."""
        self._passes = self._passes_in_company = self._failures = 0
        self._is_drift_final = False
        """Until there has been a proof, all the requests so far may have been past a limit of the model's."""
        self._batches, self._audits_owed = 0, _FIRST_AUDITS

    @property
    def is_complete(self) -> bool:
        """Whether requests may share batches."""
        return self._passes_in_company >= TRIALS_OF_A_PROOF

    @property
    def may_try(self) -> bool:
        """False once no trial can change anything."""
        return not (self._is_waived or (self.has_drifted and self._is_drift_final))

    @property
    def proven_lengths(self) -> Lengths | None:
        """How far each ragged axis may be padded. None while requests go alone."""
        if self._passes < TRIALS_OF_A_PROOF:
            return None
        shortest, longest = self._passed[-1]
        return longest[: len(shortest)]

    def allows(self, span: Span, in_company: bool) -> bool:
        """Whether rows of this span may be trimmed and padded, and perhaps put beside other rows."""
        return self._is_waived or (not self._passes_needed(in_company) and self.has_tried(span))

    def has_tried(self, span: Span) -> bool:
        if not self._passed:
            return False
        shortest, longest = self._passed[-1]
        return is_within(shortest, span.shortest) and is_within(span.longest, longest)

    def next_trial(self, spans: Sequence[Span], in_company: bool) -> Lengths | None:
        """How far to pad the shortest of the waiting requests, which have these spans. None if no trial is due."""
        needed = self._passes_needed(in_company)
        if not self.may_try or self.trials_under_way >= (max(needed, 1) if self._passed else 1):
            return None
        if not self._passed:
            return self._first_trial(spans)
        proven = self._passed[-1].longest
        hopeful = [span for span in spans if not self._is_too_long(longest_of([proven, span.longest]))]
        if not hopeful or (not needed and all(map(self.has_tried, hopeful))):
            return None
        longer = sorted((span.longest for span in hopeful if not is_within(span.longest, proven)), key=math.prod)
        if self.too_long and longer:  # Some length between is the model's limit, and halving finds it soonest.
            longer = [longer[len(longer) // 2]]
        return longest_of([proven, *longer])

    def _first_trial(self, spans: Sequence[Span]) -> Lengths | None:
        longest = longest_of(span.longest for span in spans)
        if not self._failures:
            return longest
        # A wrong file fails with a little padding too, and a model that only has a limit on length does not.
        axes = len(spans[0].shortest)

        def size(lengths: Lengths) -> int:
            return math.prod(lengths[: 2 * axes])  # A row that `trim` cuts less is no shorter for that.

        shortest = min((span.longest for span in spans), key=size)
        cautious = tuple(map(min, _a_little_longer(shortest), longest))
        if not self.has_drifted:
            return cautious
        # Only real padding, at lengths clearly shorter than any that failed, can show that there is no drift.
        if cautious == shortest:
            cautious = _a_little_longer(shortest)
        is_shorter = all(size(_a_little_longer(cautious)) < size(each) for each in self.too_long)
        return cautious if is_shorter else None

    def note_pass(self, span: Span, in_company: bool) -> None:
        """For a trial that padded rows of `span.shortest` to `span.longest`."""
        if not self.may_try:
            return
        self._failures, self.has_drifted = 0, False
        self._passes += 1
        self._passes_in_company += in_company
        self._is_drift_final |= self._passes >= TRIALS_OF_A_PROOF
        shortest = [
            own // _DEEP_PADDING if own * _DEEP_PADDING <= padded else own
            for own, padded in zip(span.shortest, span.longest, strict=False)
        ]
        before = self._passed[-1] if self._passed else Span(tuple(shortest), span.longest)
        padded, proven = span.longest[: len(shortest)], before.longest[: len(shortest)]
        if not (is_within(padded, proven) or is_within(proven, padded)):
            return  # Trials that ran at once each lengthened another axis, and none has shown both together.
        # What was shown at some padded lengths says nothing of greater ones, on whichever axis those are greater.
        if padded == proven:
            shortest = list(map(min, shortest, before.shortest))
        elif is_within(padded, proven):
            shortest = list(before.shortest)
        longest = longest_of([before.longest, span.longest])
        self._passed = [*(each for each in self._passed if each.longest != longest), Span(tuple(shortest), longest)]
        self.too_long = [each for each in self.too_long if not is_within(each, longest)]

    def note_failure(self, span: Span, harm: Harm) -> None:
        """For a trial or an audit. A failure at lengths that are not proven only sets a limit."""
        if self._is_waived:
            self._audits_owed = max(self._audits_owed, 1)
            self._count_failure(is_certain=harm is not Harm.VALUES)
        elif harm is Harm.ROWS or self.allows(span, in_company=False):
            self._is_drift_final = True
            self._count_failure(is_certain=harm is not Harm.VALUES)
            self._passed, self._passes, self._passes_in_company = [], 0, 0
        else:
            self.too_long = [*(each for each in self.too_long if not is_within(span.longest, each)), span.longest]
            self._passed = [each for each in self._passed if not is_within(span.longest, each.longest)]
            if not self._passed:
                # Past a model's limit the shape may differ too, so one such failure is enough only with little padding.
                is_slight = span.shortest != span.longest and is_within(span.longest, _a_little_longer(span.shortest))
                self._count_failure(is_certain=harm is Harm.SHAPE and is_slight)
            if not (self._passed and self.is_complete):
                self._passes = self._passes_in_company = 0

    def miscut_by(self, batch: Scale) -> Scale | None:
        """An earlier answer alone that a batch of this scale would have cut to another length.

        Where a model cuts its output off at a limit, rounding hides that from a trial's very short and very long rows.
        """
        for alone in self.scales:
            if (alone.output, alone.axis) == (batch.output, batch.axis) and alone.input_length < batch.input_length:
                kept = math.ceil(alone.input_length * batch.output_length / batch.input_length)
                if kept != alone.output_length:
                    return alone
        return None

    def is_audit_due(self) -> bool:
        """Call this once for each batch that could be audited."""
        self._batches += 1
        if self._batches > _FIRST_AUDITS and (self._batches - _FIRST_AUDITS) % self._audit_every == 0:
            self._audits_owed = max(self._audits_owed, 1)
        return self._audits_owed > 0

    def note_audit_begun(self) -> None:
        self._audits_owed -= 1

    def note_audit_passed(self) -> None:
        if self._is_waived:  # Otherwise a failure has started the proof anew, and only trials count towards that.
            self._failures = 0

    def _count_failure(self, is_certain: bool) -> None:
        self._failures += 1
        self.has_drifted |= is_certain or self._failures >= _FAILURES_OF_A_DRIFT

    def _passes_needed(self, in_company: bool) -> int:
        return max(TRIALS_OF_A_PROOF - (self._passes_in_company if in_company else self._passes), 0)

    def _is_too_long(self, lengths: Lengths) -> bool:
        return any(is_within(each, lengths) for each in self.too_long)


def _a_little_longer(lengths: Lengths) -> Lengths:
    return tuple(length + max(length // 4, 2) for length in lengths)


def is_within(lengths: Lengths, limits: Lengths) -> bool:
    return all(map(int.__le__, lengths, limits))


def longest_of(lengths: Iterable[Lengths]) -> Lengths:
    return tuple(map(max, zip(*lengths, strict=True)))


def span_of(spans: Iterable[Span]) -> Span:
    """That of all their rows together."""
    shortest, longest = zip(*set(spans), strict=True)
    return Span(tuple(map(min, zip(*shortest, strict=True))), longest_of(longest))
