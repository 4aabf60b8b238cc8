"""Sends cases through a draft's batches, and measures how far their answers move."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from padserve.errors import InvalidRequest
from padserve.gateway.cutting import CutError
from padserve.gateway.difference import Difference, worst
from padserve.gateway.request import count_rows
from padserve.gateway.trials import Tensors
from padserve.gateway.upstreams.base import RefusalError
from padserve.probe.cases import Case
from padserve.probe.draft import Draft
from padserve.probe.subject import Subject

_DUST = 1e-5


class Finding(NamedTuple):
    """The worst of a trial."""

    difference: float = 0.0
    where: str = ""
    case: Case | None = None
    again: "Callable[[], Finding] | None" = None
    """Repeats the trial."""

    def __str__(self) -> str:
        return f"{self.difference:.3g} ({self.where})" if self.difference else "0"


def finding_of(subject: Subject, case: Case, differences: dict[str, Difference]) -> Finding:
    """An answer that is 0 but for rounding, such as the mean of a centred signal, is held to its usual size."""
    for name, each in differences.items():
        usual = subject.usual_magnitude(name)
        if 0 < each.absolute < _DUST * usual and each.absolute / each.relative < 100 * _DUST * usual:
            differences[name] = each._replace(relative=each.absolute / usual)
    output, found = worst(differences)
    return Finding(found.relative, f"{output} is {found.mismatch}" if found.mismatch else f"in {output}", case)


def worst_of(*findings: Finding) -> Finding:
    return max(findings, key=lambda finding: finding.difference, default=Finding())


def measure(subject: Subject, draft: Draft, cases: Sequence[Case], left_out: Collection[str] = ()) -> Finding:
    """In as few batches as the model allows. Every other client leaves out the inputs in `left_out`."""
    requests = [
        {name: array for name, array in case.request.items() if place % 2 == 0 or name not in left_out}
        for place, case in enumerate(cases)
    ]
    findings = []
    try:
        for places in _batches(subject, draft, requests):
            # A request with no company is padded as if it had had the longest of the others.
            least = _longest(draft, requests) if len(places) == 1 else None
            outcomes = subject.batch_of(draft.inputs, draft.outputs, [requests[place] for place in places], least)
            for place, outcome in zip(places, outcomes, strict=True):
                findings.append(
                    finding_of(
                        subject, cases[place], outcome.differences_from(outcome._replace(outputs=cases[place].answer))
                    )
                )
    except (RefusalError, CutError, InvalidRequest) as error:
        return Finding(math.inf, error.message.partition("\n")[0], cases[0])
    return worst_of(*findings)._replace(again=partial(measure, subject, draft, cases, left_out))


def _batches(subject: Subject, draft: Draft, requests: Sequence[Tensors]) -> Iterator[list[int]]:
    kinds, most_rows = subject.kinds_of(draft.inputs, requests), subject.most_rows
    for kind in dict.fromkeys(kinds):
        places, rows = list[int](), 0
        for place in [place for place, own in enumerate(kinds) if own == kind]:
            if places and rows + count_rows(requests[place]) > most_rows:
                yield places
                places, rows = [], 0
            places.append(place)
            rows += count_rows(requests[place])
        yield places


def _longest(draft: Draft, requests: Sequence[Tensors]) -> dict[str, list[int]]:
    lengths = [draft.recipe.lengths_in(request) for request in requests]
    return {
        name: [max(each[dimension] for each in lengths) for dimension in draft.ragged[name].values()]
        for name in draft.inputs
    }
