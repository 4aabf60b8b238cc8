"""Fresh requests with the server's own answers to them, and how far other answers are from those."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.gateway.difference import failing, worst
from padserve.gateway.trials import Outcome
from padserve.probe.recipe import NONE, STYLES, Content, Dimension, Lengths, Recipe, Style, Tensors, finite_values
from padserve.probe.subject import ProbeError, Subject

CASES_IN_A_BATCH = 4
_ROUNDING = 1e-5
_FEW_ELEMENTS, _FEW_OUTPUT_ELEMENTS = 1 << 13, 1 << 20


class Case(NamedTuple):
    request: Tensors
    answer: Outcome
    seconds: float

    @property
    def rows(self) -> int:
        return len(next(iter(self.request.values())))


class Finding(NamedTuple):
    """The largest difference that a trial showed, and where. `max` of several findings gives the worst."""

    has_failed: bool = False
    difference: float = 0.0
    where: str = ""

    def __str__(self) -> str:
        return f"{self.difference:.3g} ({self.where})" if self.difference else "0"


class Sighting(NamedTuple):
    """A summary of one case. All of these are kept, whereas the answers may be too large to keep."""

    lengths: Lengths
    shapes: dict[str, tuple[int, ...]]
    counts: dict[str, float]
    """For the outputs with one number a row, the largest."""
    fingerprints: dict[str, int]


class Cases:
    def __init__(self, subject: Subject, recipe: Recipe, tolerance: float | None) -> None:
        self.subject, self.recipe, self.tolerance = subject, recipe, tolerance
        self.seen: list[Sighting] = []
        self._styles, self._rows = cycle(STYLES), cycle([1, 1, 1, 2, 1])

    def ask(self, request: Tensors) -> Case | None:
        if (answer := self.subject.alone(request)) is None:
            return None
        outputs = answer.outputs.items()
        self.seen.append(
            Sighting(
                self.recipe.lengths_in(request),
                {name: each.shape for name, each in outputs},
                {
                    name: each.max().item()
                    for name, each in outputs
                    if each.dtype.kind in "iuf" and each.size == len(each)
                },
                {name: _fingerprint(each) for name, each in outputs},
            )
        )
        return Case(request, answer, self.subject.seconds)

    def make(
        self,
        lengths: Lengths,
        rows: int | None = None,
        style: Style | None = None,
        content: Content = NONE,
        without: Collection[str] = (),
    ) -> Case | None:
        """Makes a request and gets its answer. If it is refused, tries plain values, and then without `content`."""
        rows = rows or (3 if self.subject.is_narrow else next(self._rows))
        styles: list[Style] = [style or next(self._styles), "plain", "plain"]
        for each, placed in zip(styles, (content, content, NONE), strict=True):
            request = self.recipe.make(lengths, max(min(rows, self.subject.most_rows // 2), 1), each, content=placed)
            if case := self.ask({name: array for name, array in request.items() if name not in without}):
                return case
        return None

    def from_samples(self) -> list[Case]:
        """The first few samples as they are, with what the server requires and they leave out."""
        recipe, cases = self.recipe, []
        for sample in recipe.samples[:8]:
            own = {name: array[: self.subject.most_rows] for name, array in sample.items()}
            lengths = {each: length for each, length in recipe.lengths_in(own).items() if length}
            made = recipe.make(lengths, len(next(iter(own.values()))))
            cases.append(self.ask({name: made[name] for name in made if not recipe.inputs[name].is_optional} | own))
        return list(filter(None, cases))

    def enough(self, cases: Iterable[Case | None]) -> list[Case]:
        """The cases that the model took. Raises `ProbeError` if they are too few for a batch."""
        taken = list(filter(None, cases))
        if len(taken) < 2:
            raise ProbeError(
                "the model refuses too many of the requests that were made up for it, so give samples, or more of "
                f"them: real requests, each saved with numpy.savez. It said: {self.subject.refusal}"
            )
        return taken

    def far_apart(self, dimensions: Sequence[Dimension]) -> Iterator[Lengths]:
        """For one batch: lengths from very short to a few times the usual. Other dimensions have one length for all."""
        rng = self.recipe.rng
        shares = {each: rng.permutation(CASES_IN_A_BATCH) for each in dimensions}
        others = [each for each in self.recipe.dimensions if each not in dimensions]
        alike = {each: each.near(each.usual * rng.uniform(0.5, 1.5)) for each in others}
        for place in range(CASES_IN_A_BATCH):
            yield alike | {each: self._length_in(each, shares[each][place]) for each in dimensions}

    def close_together(self, dimensions: Sequence[Dimension]) -> Iterator[Lengths]:
        """For one batch: neighbouring lengths. A rule is often right under much padding, and wrong under a little."""
        rng = self.recipe.rng
        firsts = {each: each.taken.index(each.near(each.usual * rng.uniform(0.3, 0.8))) for each in dimensions}
        for place in rng.permutation(CASES_IN_A_BATCH):
            yield {each: each.taken[(first + place) % len(each.taken)] for each, first in firsts.items()}

    def short(self, dimensions: Sequence[Dimension]) -> Iterator[Lengths]:
        """For one batch: lengths near the shortest, where a fill that repeats the content shifts its mean most."""
        for times, more in ((1, 1), (1.4, 2), (1.9, 3), (2.6, 4)):
            yield {each: each.near(times * each.taken[0] + more) for each in dimensions}

    def judge(self, case: Case, other: Outcome) -> Finding:
        """Compares an answer with the case's own. Raises `ProbeError` if a parameter differs: no rule mends that."""
        differences = other.differences_from(case.answer, self.subject.batch.get("ignore_parameters", ()))
        for key in sorted(differences.keys() - other.outputs.keys() - case.answer.outputs.keys()):
            name = key.removeprefix("parameters.")
            raise ProbeError(
                f"the reply's parameter {name!r} changes with the rows of a batch, or from call to call, so clients "
                f"would get a value that is not their own. If they can do without it, add --ignore-parameter {name}, "
                "which writes [batch] ignore_parameters"
            )
        for name, each in differences.items():
            # A made-up request may get an answer of 0 but for rounding, such as the mean of a centred signal.
            if 0 < each.absolute < _ROUNDING * min(self.subject.magnitudes.get(name, 0), 1):
                differences[name] = each._replace(relative=min(each.relative, _ROUNDING))
        failure = failing(differences, self.tolerance)
        output, found = failure or worst(differences)
        where = f"{output} is {found.mismatch}" if found.mismatch else f"in {output}"
        if failure and not found.mismatch:
            where += f", past the tolerance of {found.allowed(self.tolerance):g}"
        return Finding(bool(failure), found.relative, where)

    def repeat(self, cases: Iterable[Case]) -> None:
        """Sends them again, and raises `ProbeError` if an answer changes. A small change is kept as the noise."""
        for case in cases:
            if answer := self.subject.alone(case.request):
                if (finding := self.judge(case, answer)).has_failed:
                    raise ProbeError(
                        "the model does not repeat its own answer, so no rule can keep it: "
                        f"sent twice, the same request gives a difference of {finding}"
                    )
                self.subject.noise = max(self.subject.noise, finding.difference)

    def _length_in(self, dimension: Dimension, share: int) -> int:
        """A length from one of `CASES_IN_A_BATCH` bands, which widen geometrically."""
        is_cheap = self.recipe.elements() <= _FEW_ELEMENTS and self.subject.output_elements <= _FEW_OUTPUT_ELEMENTS
        count = max(bisect_right(dimension.taken, (3 if is_cheap else 1.5) * dimension.usual), CASES_IN_A_BATCH + 1)
        within = dimension.taken[:count]
        bounds = np.geomspace(1, len(within) + 1, CASES_IN_A_BATCH + 1) - 1
        start = min(math.floor(bounds[share] + 0.5), len(within) - 1)
        return int(self.recipe.rng.choice(within[start : max(math.floor(bounds[share + 1] + 0.5), start + 1)]))


def _fingerprint(output: Array) -> int:
    """A hash of the first row's finite values. A row of one repeated value has the same hash at any length."""
    values = finite_values(output[:1])
    if (values == values[:1]).all():
        values = values[:1]
    return hash(tuple(values) if values.dtype.hasobject else values.tobytes())
