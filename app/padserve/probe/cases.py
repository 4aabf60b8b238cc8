"""Fresh requests with the server's own answers to them, which padded batches are then held to."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.gateway.request import count_rows
from padserve.gateway.trials import Tensors
from padserve.probe.recipe import NONE, Content, Dimension, Lengths, Recipe
from padserve.probe.subject import ProbeError, Subject
from padserve.probe.values import STYLES, Style, finite_values

CASES_IN_A_BATCH = 4
_ROWS_OF_A_NARROW_ANSWER, _FEW_ELEMENTS = 3, 1 << 13
_CROWD_ROWS, _CROWD_ELEMENTS = 16, 1 << 19


class Case(NamedTuple):
    request: Tensors
    answer: Tensors


class Sighting(NamedTuple):
    """What is kept of every case."""

    lengths: Lengths
    shapes: dict[str, tuple[int, ...]]
    counts: dict[str, float]
    """For the outputs with one number a row, the largest."""
    contents: dict[str, int]
    """Each output's fingerprint."""


class Cases:
    def __init__(self, subject: Subject, recipe: Recipe) -> None:
        self._subject, self.recipe = subject, recipe
        self.seen: list[Sighting] = []
        self._styles, self._rows = cycle(STYLES), cycle([1, 1, 1, 2, 1])

    def ask(self, request: Tensors) -> Case | None:
        if (answer := self._subject.ask(request)) is None:
            return None
        numbers = {name: each for name, each in answer.items() if each.dtype.kind in "iuf" and each.size == len(each)}
        self.seen.append(
            Sighting(
                self.recipe.lengths_in(request),
                {name: output.shape for name, output in answer.items()},
                {name: output.max().item() for name, output in numbers.items()},
                {name: _fingerprint(output) for name, output in answer.items()},
            )
        )
        return Case(request, answer)

    def make(
        self,
        lengths: Lengths,
        rows: int | None = None,
        style: Style | None = None,
        content: Content = NONE,
        without: Collection[str] = (),
    ) -> Case | None:
        """Styles take turns. Where the model refuses the style or the client's padding, the case does without."""
        rows = rows or self._next_rows()
        styles: list[Style] = [style or next(self._styles), "plain", "plain"]
        for each, placed in zip(styles, (content, content, NONE), strict=True):
            request = self.recipe.make(lengths, rows, each, content=placed)
            if case := self.ask({name: array for name, array in request.items() if name not in without}):
                return case
        return None

    def enough(self, cases: Sequence[Case | None]) -> list[Case]:
        taken = [case for case in cases if case]
        if len(taken) < 2:
            raise ProbeError(
                "the model refuses too many of the requests that were made up for it, so give samples, or more of "
                f"them: real requests, each saved with numpy.savez. It said: {self._subject.refusal}"
            )
        return taken

    def spread(self, dimensions: Sequence[Dimension]) -> Iterator[Lengths]:
        """For a batch: lengths from very short to a few times the usual, new ones where there are any.

        The other dimensions have one length for the whole batch.
        """
        rng = self.recipe.rng
        shares = {each: rng.permutation(CASES_IN_A_BATCH) for each in dimensions}
        others = [each for each in self.recipe.dimensions if each not in dimensions]
        alike = {each: each.near(each.usual * rng.uniform(0.5, 1.5)) for each in others}
        for place in range(CASES_IN_A_BATCH):
            yield alike | {each: self._fresh_length(each, shares[each][place]) for each in dimensions}

    def crowd(self, cases: Sequence[Case]) -> list[Case]:
        """Many rows. Copies fill it up, since they cost no more direct requests."""
        rows = max(count_rows(case.request) for case in cases)
        elements = max(sum(array.size for array in case.request.values()) for case in cases)
        count = min(min(self._subject.most_rows, _CROWD_ROWS) // rows, _CROWD_ELEMENTS // elements)
        return list(islice(cycle(cases), max(count, len(cases))))

    def _fresh_length(self, dimension: Dimension, share: int) -> int:
        taken = dimension.taken
        times = 3 if self.recipe.elements({}) <= _FEW_ELEMENTS else 1.5
        longest = max(times * dimension.usual, taken[min(CASES_IN_A_BATCH, len(taken) - 1)])
        within = taken[: bisect_right(taken, longest)]
        bounds = np.geomspace(1, len(within) + 1, CASES_IN_A_BATCH + 1) - 1
        start = min(math.floor(bounds[share] + 0.5), len(within) - 1)
        choices = within[start : max(math.floor(bounds[share + 1] + 0.5), start + 1)]
        used = {sighting.lengths.get(dimension) for sighting in self.seen}
        return int(self.recipe.rng.choice([length for length in choices if length not in used] or choices))

    def _next_rows(self) -> int:
        """The difference is relative, so one score that happens to be near 0 would make rounding look like a fault."""
        wanted = _ROWS_OF_A_NARROW_ANSWER if self._subject.is_narrow else next(self._rows)
        return max(min(wanted, self._subject.most_rows // 2), 1)


def _fingerprint(output: Array) -> int:
    """Of the first row's finite values. It is the same for any number of one value."""
    values = finite_values(output[:1])
    if (values == values[:1]).all():
        values = values[:1]
    return hash(tuple(values) if values.dtype.hasobject else values.tobytes())
