"""Checks what no rule can mend: that the model repeats itself, and that the rows of a batch leave each other alone."""

from collections.abc import Iterable

from padserve.core.plan import OPEN
from padserve.gateway.difference import compare
from padserve.probe.batches import Finding, finding_of, measure, worst_of
from padserve.probe.cases import CASES_IN_A_BATCH, Case, Cases
from padserve.probe.draft import Draft
from padserve.probe.outputs import Shapes
from padserve.probe.recipe import Recipe
from padserve.probe.subject import ProbeError, Subject

_MOST_ELEMENTS = 1 << 21
_ROUNDS = 3


def find_static_rows(subject: Subject) -> None:
    sizes = {each.shape[0] for each in subject.metadata.inputs if each.shape and each.shape[0] != OPEN}
    if len(sizes) > 1:
        raise ProbeError(f"axis 0 of every input must be the rows of a batch, but they have {sorted(sizes)} there")
    if sizes:
        subject.batch = {"sizes": list(sizes)}


def find_most_rows(subject: Subject, recipe: Recipe) -> None:
    """For a server that states no limit, and may have one."""
    if subject.batch or subject.metadata.max_batch_size:
        return
    rows = max(min(subject.most_rows, _MOST_ELEMENTS // recipe.elements({})), 2)
    while rows > 1 and subject.ask(recipe.make(rows=rows, varied=())) is None:
        subject.say(f"a batch of {rows} rows is refused: {subject.refusal}")
        rows //= 2
        subject.batch = {"max_size": rows}


def repeat(subject: Subject, cases: Iterable[Case | None], times: int, tolerance: float) -> None:
    """Raises `ProbeError` if an answer changes. Smaller changes are kept as the subject's noise."""
    for case in filter(None, list(cases) * times):
        if answer := subject.ask(case.request):
            finding = finding_of(subject, case, compare(case.answer, answer))
            if finding.difference > tolerance:
                raise _blame_chance(finding, tolerance)
            subject.noise = max(subject.noise, finding.difference)


def rule_out_chance(subject: Subject, failure: Finding, tolerance: float) -> None:
    """A model that wavers only now and then may have passed `repeat`. A true failure comes again, and as large."""
    repeat(subject, [failure.case], 3, tolerance)
    if failure.again and abs(failure.again().difference - failure.difference) > tolerance:
        raise _blame_chance(failure, tolerance)


def _blame_chance(finding: Finding, tolerance: float) -> ProbeError:
    return ProbeError(
        f"the model does not repeat its own answer: sent twice, the same request gives a difference of {finding}, "
        f"past the tolerance of {tolerance:g}, and no rule can come closer"
    )


def measure_company(subject: Subject, cases: Cases, shapes: Shapes) -> Finding:
    """In batches with no padding. Short rows show it best, since less of their answer is their own."""
    recipe, findings = cases.recipe, []
    unpadded = Draft(recipe, shapes, [])
    for share in range(_ROUNDS):
        lengths = {
            each: each.near(each.taken[0] + (each.usual - each.taken[0]) / 4**share) for each in recipe.dimensions
        }
        batch = cases.enough([cases.make(lengths) for _ in range(CASES_IN_A_BATCH)])
        findings.append(measure(subject, unpadded, cases.crowd(batch) if share == 1 else batch))
    return worst_of(*findings)


def blame_company(finding: Finding, tolerance: float) -> ProbeError:
    return ProbeError(
        f"the answer depends on the other rows of a batch: beside requests of its own shape, which is the closest "
        f"that a rule can come, the difference is {finding}. The tolerance is {tolerance:g}"
    )
