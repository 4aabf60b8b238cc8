"""The steps of a probe, from a model's name to its proven file."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from padserve.gateway.difference import DEFAULT_TOLERANCE
from padserve.gateway.trials import Tensors
from padserve.probe import company
from padserve.probe.batches import Finding, worst_of
from padserve.probe.cases import Case, Cases
from padserve.probe.content import find_content
from padserve.probe.dimensions import find_dimensions
from padserve.probe.draft import Draft
from padserve.probe.first_request import find_first_request
from padserve.probe.outputs import find_shapes, survey
from padserve.probe.proof import Proof, Verdict
from padserve.probe.recipe import Recipe
from padserve.probe.roles import Roles
from padserve.probe.samples import read_samples
from padserve.probe.search import Attempt, Search, choices_of_dimensions, describe
from padserve.probe.subject import MOST_REQUESTS, ProbeError, Subject
from padserve.probe.writing import write_file

_ROUNDS = 3
"""Of searching again with what a failed proof has shown."""
_NO_RULE = "no rule keeps the answer under padding"


def probe(
    upstream: Mapping[str, Any],
    samples: Mapping[str, Tensors],
    tolerance: float,
    trims: bool,
    say: Callable[[str], None],
    seed: int = 0,
) -> str:
    """The file's text, with `upstream` as that table. Raises `ProbeError` if none can be proven."""
    with Subject(upstream, say) as subject:
        subject.describe(bool(samples))
        signatures, read = read_samples(subject.metadata, samples)
        say(f"probing {upstream['model']}, with at most {MOST_REQUESTS} requests, one at a time")
        company.find_static_rows(subject)
        say("looking for a request that it takes")
        recipe = find_first_request(subject, signatures, read, np.random.default_rng(seed))
        _learn_inputs(subject, recipe, bool(read), tolerance)
        draft, verdict = _Rules(subject, recipe, read, tolerance).find(trims)
        proof = (
            f"In batches, {verdict.requests} fresh requests differed from their direct answers by at most "
            f"{verdict.finding.difference:.2g}; the tolerance is {tolerance:g}."
        )
        say(f"proven, after {subject.requests} requests. {proof}")
        audit: dict[str, Any] = {"on_drift": "isolate"}
        if tolerance > DEFAULT_TOLERANCE:
            audit["tolerance"] = tolerance
        return write_file(draft, upstream, subject.batch, audit, proof)


def _learn_inputs(subject: Subject, recipe: Recipe, has_samples: bool, tolerance: float) -> None:
    company.find_most_rows(subject, recipe)
    subject.say("trying other lengths")
    find_dimensions(subject, recipe)
    subject.say("trying other values, and the same request twice")
    find_content(subject, recipe)
    request = recipe.make(varied=list(recipe.inputs)[:1])
    if answer := subject.ask(request):
        company.repeat(subject, [Case(request, answer)], 2, tolerance)
    if recipe.dimensions and len(recipe.inputs) > 1:
        subject.say("looking for masks, lengths, fractions and positions")
        Roles(subject, recipe, has_samples).find()
    for name, role in recipe.roles.items():
        described = dict.fromkeys(other for each in role.dimensions for other in recipe.content_of(each))
        subject.say(f"  {name} holds the {role.kind} of {' and '.join(described)}")


class _Rules:
    def __init__(self, subject: Subject, recipe: Recipe, samples: Sequence[Tensors], tolerance: float) -> None:
        self._subject, self._recipe, self._samples, self._tolerance = subject, recipe, samples, tolerance
        self._cases = Cases(subject, recipe)
        self._failures: list[Attempt] = []

    def find(self, trims: bool) -> tuple[Draft, Verdict]:
        subject, cases, tolerance = self._subject, self._cases, self._tolerance
        subject.say("measuring the outputs")
        company.repeat(subject, cases.enough([cases.make({}) for _ in range(3)]), 1, tolerance)
        survey(cases)
        in_company = company.measure_company(subject, cases, find_shapes(cases))
        subject.say(f"beside requests of the same shape: {in_company}")
        if in_company.difference > tolerance:
            company.rule_out_chance(subject, in_company, tolerance)
            raise company.blame_company(in_company, tolerance)
        search = Search(subject, cases, tolerance, max(in_company.difference, subject.noise))
        for dimensions in choices_of_dimensions(self._recipe):
            if proven := self._prove(search, Draft(self._recipe, {}, dimensions)):
                self._check_exercise()
                return self._with_trim(*proven) if trims else proven
        raise self._refusal(in_company)

    def _prove(self, search: Search, blank: Draft) -> tuple[Draft, Verdict] | None:
        subject, cases = self._subject, self._cases
        for _ in range(_ROUNDS):
            cases.recipe = self._recipe
            draft = replace(blank, shapes=find_shapes(cases))
            if why := draft.why_uncuttable():
                attempt = Attempt(draft, Finding(math.inf, why))
                break
            if draft.padded:
                subject.say("trying rules, each with its difference")
            attempt = search.best(draft)
            if attempt.finding.difference > self._tolerance:
                if find_shapes(cases) == draft.shapes:
                    break
                continue  # Its cases showed that an output varies otherwise than it had seemed to.
            subject.say("proving it on fresh requests")
            cases.recipe = attempt.draft.recipe
            verdict = Proof(subject, cases, attempt.draft, self._samples).run(self._tolerance)
            if verdict.finding.difference <= self._tolerance:
                return attempt.draft, verdict
            search.remember(attempt.draft, verdict.batch)
            attempt = attempt._replace(finding=verdict.finding)
        self._failures.append(attempt)
        return None

    def _with_trim(self, draft: Draft, untrimmed: Verdict) -> tuple[Draft, Verdict]:
        if not draft.trimmable:
            self._subject.say("the file has no trim, which needs an input with one ragged axis and a mask")
            return draft, untrimmed
        self._subject.say("proving trim")
        draft = replace(draft, trims=True)
        verdict = Proof(self._subject, self._cases, draft, self._samples).run(self._tolerance)
        if verdict.finding.difference > self._tolerance:
            raise ProbeError(
                f"{_NO_RULE} with trim: the answer depends on the padding that a client adds, and cutting that off "
                f"makes a difference of {verdict.finding}. Without --trim, a rule is proven"
            )
        return draft, Verdict(worst_of(verdict.finding, untrimmed.finding), [], verdict.requests + untrimmed.requests)

    def _check_exercise(self) -> None:
        """An answer that never changes would have passed under any rule."""
        seen = self._cases.seen
        constant = [name for name in seen[0].contents if len({each.contents.get(name) for each in seen}) == 1]
        if len(constant) == len(seen[0].contents):
            raise ProbeError(
                "every request got the same answer, which proves nothing, so give samples that the model tells apart: "
                "real requests, each saved with numpy.savez"
            )
        for name in constant:
            self._subject.say(f"{name} was the same for every request, so the trials say little about it")

    def _refusal(self, in_company: Finding) -> ProbeError:
        """The earlier checks may have missed a cause that is near the tolerance."""
        draft, closest = min(self._failures, key=lambda attempt: attempt.finding.difference)
        company.rule_out_chance(self._subject, closest, self._tolerance)
        if not draft.padded:
            return company.blame_company(closest, self._tolerance)
        if 3 * max(in_company.difference, self._subject.noise) > closest.difference:
            again = company.measure_company(self._subject, self._cases, draft.shapes)
            if again.difference > self._tolerance:
                return company.blame_company(again, self._tolerance)
        how = ", and ".join(describe(draft, group) for group in draft.groups)
        return ProbeError(
            f"{_NO_RULE}: the closest gives a difference of {closest}, past the tolerance of {self._tolerance:g}. "
            f"It pads {how}"
        )
