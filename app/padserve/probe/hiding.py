"""Tests whether an input tells the model where another's padding is, as a mask, lengths or fractions do.

It does if, once it marks half of the content as padding, that half stops mattering and the other half still does.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.gateway.difference import compare
from padserve.gateway.trials import Tensors
from padserve.probe.recipe import Dimension, Recipe, Role
from padserve.probe.subject import Subject
from padserve.probe.values import finite_values, is_float

_Share = tuple[float, float]
"""From and to, as shares of a length."""
_ALL, _NOTHING = (0, 1), (0, 0)
_ROWS_OF_A_NARROW_ANSWER = 8
_LEAST_CHANGES = 4
"""Of elements that are not floats. A label or two may stay the same by luck."""


class _Half(NamedTuple):
    marked: _Share
    """As content."""
    unchanged: _Share


_FIRST, _LAST = _Half((0, 0.5), (0, 0.5)), _Half((0.5, 1), (0.5, 1))
_FIRST_WITH_A_GAP = _Half((0, 0.5), (0, 0.75))
"""For a model that masks its frames, the last of which reaches past the mark."""


class HidingTest:
    """Of the input `name`, in a role, for some axes of the input `target`."""

    def __init__(
        self, subject: Subject, recipe: Recipe, name: str, role: Role, target: str, axes: Mapping[int, Dimension]
    ) -> None:
        self._subject, self._recipe, self._name, self._role = subject, recipe, name, role
        self._target, self._axes, self._still = target, axes, max(2 * subject.noise, 1e-6)
        # Where the model lets the two differ in length, they have the target's here.
        own = {own: other.usual for own, other in zip(role.dimensions, axes.values(), strict=True)}
        self._lengths = recipe.all_lengths(own)
        rows = min(subject.most_rows, _ROWS_OF_A_NARROW_ANSWER if subject.is_narrow else 1)
        self._first, self._second = (recipe.make(self._lengths, rows, varied=[target]) for _ in range(2))
        self._answers: dict[tuple[_Share, _Share], Tensors | None] = {}

    def passes(self) -> bool:
        if (whole := self._ask(_ALL, _ALL)) is None:
            return False
        halves = [_FIRST, _LAST] if self._role.kind == "mask" else [_FIRST]
        if self._recipe.inputs[self._target].is_float:
            halves.append(_FIRST_WITH_A_GAP)
        return self._is_counted(whole) or any(self._hides(whole, half) for half in halves)

    def hides_the_end(self) -> bool:
        """A decoder's mask hides only the start, since the answer is read from the last token."""
        whole = self._ask(_ALL, _ALL)
        return whole is not None and (self._hides(whole, _FIRST) or not self._hides(whole, _LAST))

    def _ask(self, marked: _Share, unchanged: _Share) -> Tensors | None:
        if (marked, unchanged) not in self._answers:
            first, name, target = self._first, self._name, self._target
            content = {each: _span(marked, self._lengths[each]) for each in self._role.dimensions}
            marks = self._recipe.inputs[name].cast(self._role.values(first[name].shape, self._lengths, content))
            mixed, index = self._second[target].copy(), [slice(None)] * first[target].ndim
            for axis, dimension in self._axes.items():
                index[axis] = _span(unchanged, dimension.usual)
            mixed[*index] = first[target][*index]
            self._answers[marked, unchanged] = self._subject.ask(first | {name: marks, target: mixed})
        return self._answers[marked, unchanged]

    def _hides(self, whole: Tensors, half: _Half) -> bool:
        halved = self._ask(half.marked, _ALL)
        if halved is None or not any(self._differ(whole[name], halved[name]) for name in whole):
            return False
        if (changed := self._ask(half.marked, half.unchanged)) is None:
            return False
        before, after = self._parts(halved, half), self._parts(changed, half)
        still = [key for key, found in compare(before, after).items() if found.relative <= self._still]
        still = [key for key in still if finite_values(before[key]).size]
        # Those parts must depend on the hidden half where it is not hidden, and on the other half where it is.
        return all(
            still and self._moves(answer, self._ask(*change), half, still)
            for answer, change in ((whole, (_ALL, half.unchanged)), (halved, (half.marked, _NOTHING)))
        )

    def _moves(self, first: Tensors, second: Tensors | None, half: _Half, keys: list[str]) -> bool:
        if second is None:
            return False
        before, after = self._parts(first, half), self._parts(second, half)
        return any(self._differ(before[key], after[key]) for key in keys)

    def _differ(self, first: Array, second: Array) -> bool:
        if first.shape == second.shape and not is_float(first.dtype):
            return bool(np.count_nonzero(first != second) >= min(_LEAST_CHANGES, first.size) > 1)
        return compare({"": first}, {"": second})[""].relative > 20 * self._still

    def _parts(self, answer: Tensors, half: _Half) -> Tensors:
        """Each output, and what of it stands for the marked half, since the rest of a ragged one may be anything."""
        parts: Tensors = {}
        for name, output in answer.items():
            index = [
                self._marked_part(half, output.shape[axis]) if len(seen) > 1 else slice(None)
                for axis, seen in self._subject.sizes_of(name)
            ]
            parts |= {f"all of {name}": output, f"half of {name}": output[:, *index]}
        return parts

    def _marked_part(self, half: _Half, size: int) -> slice:
        """Of an output's axis. Where that has fewer steps than the input, the one at the mark may straddle it."""
        span, margin = _span(half.marked, size), size not in self._lengths.values()
        return slice(span.start + margin, None) if half is _LAST else slice(max(span.stop - margin, 0))

    def _is_counted(self, whole: Tensors) -> bool:
        """Some models hide nothing, and rely on a padding of 0. Their use of the count shows all the same."""
        role, recipe = self._role, self._recipe
        is_a_count = role.kind == "lengths" and not recipe.inputs[self._name].is_float and len(recipe.dimensions) == 1
        if not is_a_count and (role.kind, role.marks) != ("mask", (1, 0)):
            return False
        if (halved := self._ask(_FIRST.marked, _ALL)) is None:
            return is_a_count  # The model insists on the true length.
        share = math.prod(self._lengths[each] // 2 / self._lengths[each] for each in role.dimensions)
        sizes = {size for output in whole.values() for size in output.shape[1:]}
        for name, output in whole.items():
            if output.shape == halved[name].shape and self._differ(output, halved[name]):
                is_a_mean = is_float(output.dtype) and np.allclose(halved[name] * share, output, rtol=2e-3, atol=0)
                is_a_size = output.dtype.kind in "iu" and output.size == len(output) and set(output.flat) <= sizes
                if is_a_mean or (is_a_count and is_a_size and (halved[name] < output).all()):
                    return True
        return False


def _span(share: _Share, length: int) -> slice:
    return slice(int(share[0] * length), int(share[1] * length))
