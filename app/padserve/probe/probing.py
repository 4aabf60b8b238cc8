"""The steps of a probe, from a model's name to its file. The running gateway then proves that on real requests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, NamedTuple

from padserve.core.plan import OPEN
from padserve.gateway.difference import DEFAULT_TOLERANCE
from padserve.probe.cases import CASES_IN_A_BATCH, Case, Cases, Finding
from padserve.probe.draft import Draft, write_file
from padserve.probe.inputs import find_first_request, find_values, read_samples
from padserve.probe.lengths import find_dimensions
from padserve.probe.outputs import Shapes, find_shapes, survey
from padserve.probe.recipe import Recipe, Tensors
from padserve.probe.roles import Roles
from padserve.probe.search import Attempt, check, choices_of_dimensions, closest, describe, measure, search
from padserve.probe.subject import MOST_REQUESTS, ProbeError, Subject

_NO_RULE = "no rule keeps the answer under padding"
_GIVE_SAMPLES = "so give samples: real requests, each saved with numpy.savez"
_GIVE_LONG_SAMPLES = "so give samples that are longer: real requests, each saved with numpy.savez"
_CROWD_ROWS, _CROWD_ELEMENTS = 16, 1 << 22


class Options(NamedTuple):
    tolerance: float | None = None
    trims: bool = False
    ignored_parameters: Sequence[str] = ()


class Report(NamedTuple):
    text: str
    """The model's file."""
    rows: int
    """The rows of the batch with which the gain was measured."""
    gain: str


def probe(
    upstream: Mapping[str, Any], samples: Mapping[str, Tensors], options: Options, say: Callable[[str], None]
) -> Report:
    """`upstream` is the file's `[upstream]` table. Raises `ProbeError` if no rule keeps the model's answers."""
    with Subject(upstream, say) as subject:
        if options.ignored_parameters:
            subject.batch["ignore_parameters"] = list(options.ignored_parameters)
        cases = _learn_inputs(subject, samples, options.tolerance)
        draft, finding = _find_rule(cases, options.trims)
        rows, ratio = _measure_gain(cases, draft)
    gain = f"gain {ratio:.2f}x: rows a second in a batch of {rows}, over one request at a time"
    agreement = f"In batches, fresh requests differed from their direct answers by at most {finding.difference:.2g}."
    say(f"{gain}\nfound a rule, after {subject.requests} requests. {agreement}")
    audit: dict[str, Any] = {"on_drift": "isolate"}
    if options.tolerance and options.tolerance > DEFAULT_TOLERANCE:
        audit["tolerance"] = options.tolerance
    text = write_file(
        draft, {"upstream": dict(upstream), "batch": subject.batch}, audit, [agreement, f"Measured {gain}."]
    )
    return Report(text, rows, gain)


def _learn_inputs(subject: Subject, given: Mapping[str, Tensors], tolerance: float | None) -> Cases:
    subject.read_metadata()
    signatures, samples = read_samples(subject, given)
    static_rows = {each.shape[0] for each in signatures} - {OPEN}
    if len(static_rows) > 1:
        raise ProbeError(
            f"axis 0 of every input must be the rows of a batch, but they have {sorted(static_rows)} there"
        )
    if static_rows:
        subject.batch["sizes"] = list(static_rows)
    subject.say(f"looking for a request that the model takes; at most {MOST_REQUESTS} are sent, one at a time")
    recipe = find_first_request(subject, signatures, samples)
    _find_most_rows(subject, recipe)
    subject.say("trying other lengths")
    find_dimensions(subject, recipe)
    subject.say("trying other values, and the same request twice")
    find_values(subject, recipe)
    cases = Cases(subject, recipe, tolerance)
    if case := cases.ask(recipe.make(varied=list(recipe.inputs)[:1])):
        cases.repeat([case, case])
    if recipe.dimensions and len(recipe.inputs) > 1:
        subject.say("looking for masks, lengths and positions")
        Roles(subject, recipe).find()
    for name, role in recipe.roles.items():
        described = [other for each in role.dimensions for other, _ in each.slots if other not in recipe.roles]
        subject.say(f"  {name} holds the {role.kind} of {' and '.join(dict.fromkeys(described))}")
    return Cases(subject, recipe, tolerance)


def _find_most_rows(subject: Subject, recipe: Recipe) -> None:
    """Where the server states no limit on a batch's rows, halves `max_size` until a batch is taken."""
    if "sizes" in subject.batch or subject.metadata.max_batch_size:
        return
    rows = max(min(subject.most_rows, _CROWD_ELEMENTS // (recipe.elements() + subject.output_elements)), 2)
    while rows > 1 and subject.ask(recipe.make(rows=rows, varied=())) is None:
        subject.say(f"a batch of {rows} rows is refused: {subject.refusal}")
        subject.batch["max_size"] = rows = rows // 2


def _find_rule(cases: Cases, trims: bool) -> Attempt:
    subject, recipe, failures = cases.subject, cases.recipe, []
    subject.say("measuring the outputs")
    usual, samples = cases.enough(cases.make({}) for _ in range(3)), cases.from_samples()
    cases.repeat(usual)
    survey(cases)
    unpadded, in_company = _check_company(cases, usual)
    _check_steady_axes(cases, unpadded.shapes)
    rounding = max(in_company.difference, subject.noise)
    for dimensions in choices_of_dimensions(recipe):
        subject.say("trying rules, each with its difference")
        draft, finding = search(cases, replace(unpadded, padded=dimensions), rounding)
        if not finding.has_failed:
            subject.say("trying the best on fresh requests")
            finding = max(finding, check(cases, draft, samples))
        if not finding.has_failed:
            _check_coverage(cases, draft)
            return _with_trim(cases, Attempt(draft, finding), samples) if trims else Attempt(draft, finding)
        failures.append(Attempt(draft, finding))
    cases.repeat(usual)  # A model that wavers only now and then may have passed before.
    draft, finding = closest(failures)
    if not draft.padded:
        raise _blame_company(finding)
    how = ", and ".join(describe(draft, group) for group in draft.groups)
    raise ProbeError(f"{_NO_RULE}: the closest gives a difference of {finding}. It pads {how}")


def _check_company(cases: Cases, usual: Sequence[Case]) -> Attempt:
    """Tries batches with no padding, whose difference no rule can mend. Short rows show it best."""
    batches = []
    for share in (1, 4, 16):
        lengths = {d: d.near(d.taken[0] + (d.usual - d.taken[0]) / share) for d in cases.recipe.dimensions}
        batches.append(cases.enough(cases.make(lengths) for _ in range(CASES_IN_A_BATCH)))
    unpadded = Draft(cases.recipe, find_shapes(cases), [])
    if why := unpadded.why_uncuttable():
        cases.repeat(usual)
        raise ProbeError(f"{_NO_RULE}: {why}")
    findings = [measure(cases, unpadded, batch) for batch in batches]
    if (finding := max(findings)).has_failed:
        cases.repeat([*batches[findings.index(finding)], *usual])
        raise _blame_company(finding)
    cases.subject.say(f"beside requests of the same shape: {finding}")
    return Attempt(unpadded, finding)


def _blame_company(finding: Finding) -> ProbeError:
    return ProbeError(
        "the answer depends on the other rows of a batch: beside requests of its own shape, which is the closest "
        f"that a rule can come, the difference is {finding}"
    )


def _check_coverage(cases: Cases, draft: Draft) -> None:
    """Raises `ProbeError` where the trials showed so little of the model that a wrong rule would have passed too."""
    subject, recipe, seen = cases.subject, cases.recipe, cases.seen
    constant = [name for name in seen[0].shapes if len({each.fingerprints.get(name) for each in seen}) == 1]
    if len(constant) == len(seen[0].shapes) and (draft.padded or not recipe.samples):
        raise ProbeError(f"every request got the same answer, which shows nothing, {_GIVE_SAMPLES}")
    for name in constant:
        subject.say(f"{name} was the same for every request, so the trials say little about it")

    for name, axes in draft.shapes.items():
        for dimension, formula, _ in axes.values():
            taken = dimension.taken if dimension and dimension in draft.padded else None
            if formula and isinstance(taken, range) and formula.of(taken[-1]) - formula.of(taken[0]) < 2:
                raise ProbeError(f"lengths up to {taken[-1]} do not show how {name} grows, {_GIVE_LONG_SAMPLES}")
    for dimension in draft.padded:
        if recipe.is_waveform(dimension) and dimension.taken[-1] < 2 * dimension.taken[0]:
            raise ProbeError(f"{dimension} takes no length below {dimension.taken[0]}, {_GIVE_LONG_SAMPLES}")


def _check_steady_axes(cases: Cases, shapes: Shapes) -> None:
    """Raises `ProbeError` if an output may be generated text, whose length can look fixed on made-up ids."""
    subject, recipe = cases.subject, cases.recipe
    has_ragged_text = any(each.dtype.hasobject and each.open_axes for each in recipe.inputs.values())
    of_integers = {each.name: each.shape for each in subject.metadata.outputs if "INT" in each.datatype}
    for name in subject.row_shapes if recipe.dimensions and not has_ragged_text else ():
        for axis, sizes in subject.sizes_of(name).items():
            is_open = of_integers.get(name, [])[axis : axis + 1] == [OPEN]
            is_doubtful = len(sizes) > 1 or (is_open and max(sizes) > 1 and len(recipe.samples) < 2)
            if is_doubtful and axis not in shapes.get(name, {}):
                raise ProbeError(
                    f"the length of {name} on axis {axis} is not fixed, and follows no input's. If it ends where the "
                    f"content says, as generated text does, a batch would pad it. Trials cannot tell, {_GIVE_SAMPLES}"
                )


def _with_trim(cases: Cases, untrimmed: Attempt, samples: Sequence[Case]) -> Attempt:
    if not untrimmed.draft.trimmable:
        cases.subject.say("the file has no trim, which needs an input with one ragged axis and a mask")
        return untrimmed
    cases.subject.say("trying it with trim")
    draft = replace(untrimmed.draft, trims=True)
    if (finding := check(cases, draft, samples)).has_failed:
        raise ProbeError(
            f"{_NO_RULE} with trim: the answer depends on the padding that a client adds, and cutting that off "
            f"makes a difference of {finding}. Without --trim, there is a rule"
        )
    return Attempt(draft, max(finding, untrimmed.finding))


def _measure_gain(cases: Cases, draft: Draft) -> tuple[int, float]:
    """The rows of a full batch of ragged requests, and its rows a second over those of the same requests alone."""
    subject, cases = cases.subject, Cases(cases.subject, draft.recipe, cases.tolerance)
    all_lengths = [{each: each.near(each.usual * share) for each in draft.padded} for share in (0.7, 1)]
    alone = cases.enough(cases.make(lengths, rows=1) for lengths in all_lengths)
    room = max(_CROWD_ELEMENTS // (draft.recipe.elements() + subject.output_elements), CASES_IN_A_BATCH)
    crowd, seconds = list(islice(cycle(alone), min(subject.most_rows, _CROWD_ROWS, room))), []
    for _ in range(2):  # A shape's first batch may be slow.
        if (finding := measure(cases, draft, crowd)).has_failed:
            raise ProbeError(f"{_NO_RULE} in a batch of {len(crowd)} rows: there is a difference of {finding}")
        seconds.append(subject.seconds)
    seconds_alone = []
    for case in alone:
        subject.ask(case.request)
        seconds_alone.append(min(case.seconds, subject.seconds))
    return len(crowd), len(crowd) * sum(seconds_alone) / len(alone) / min(seconds)
