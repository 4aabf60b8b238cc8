"""Fresh requests with the server's own answers to them, which padded batches are then held to."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.gateway.probe.content import finite_values
from padserve.gateway.probe.recipe import NONE, Content, Dimension, Lengths, Recipe
from padserve.gateway.probe.subject import ProbeError, Subject
from padserve.gateway.probe.values import STYLES, Style
from padserve.gateway.trials import Tensors

CASES_IN_A_BATCH = 4
_ROWS_OF_A_NARROW_ANSWER = 3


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
        """For a batch: lengths from very short to a few times the usual, new ones where there are any."""
        shares = {each: self.recipe.rng.permutation(CASES_IN_A_BATCH) for each in dimensions}
        for place in range(CASES_IN_A_BATCH):
            yield {each: self._fresh_length(each, shares[each][place]) for each in dimensions}

    def _fresh_length(self, dimension: Dimension, share: int) -> int:
        taken = dimension.taken
        longest = max(3 * dimension.usual, taken[min(CASES_IN_A_BATCH, len(taken) - 1)])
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
