"""Finds the inputs that describe others: masks, lengths and positions.

A padded batch cannot show these, since any input that is padded with 0 beside the ids passes as their mask. So each is
held to what its role means. An input that shows none stays one that clients send, which is always safe.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import Array
from padserve.gateway.difference import compare, failing
from padserve.probe.recipe import STYLES, Dimension, Integers, Recipe, Role, Tensors, finite_values, is_float
from padserve.probe.subject import Subject

_Axes = dict[int, Dimension]
_PLAIN, _INVERTED, _ADDED = (1.0, 0.0), (0.0, 1.0), (0.0, -1e4)
"""What masks hold on the content and on the padding. The gateway can make the first kind, and pad the others."""
_MOST_TARGETS = 6


class _Mask(NamedTuple):
    name: str
    target: str
    """The input that it hides parts of."""
    role: Role


class Roles:
    def __init__(self, subject: Subject, recipe: Recipe) -> None:
        self._subject, self._recipe = subject, recipe

    def find(self) -> None:
        """Sets `recipe.roles`. Lengths go first, since a wrong one would hide what a mask does."""
        for name in self._candidates("lengths"):
            if role := self.as_a_count(name, "lengths"):
                self._recipe.roles[name] = role
        for marks in (_PLAIN, _INVERTED, _ADDED):
            self._find_masks(marks)
        self._go_by_hints()
        for name in self._candidates("positions"):
            self._find_positions(name)
        self._tie_token_types()
        for name, role in self._recipe.roles.items():
            if self._recipe.inputs[name].is_optional and not self._is_the_default(name, role):
                self._recipe.roles[name] = role._replace(can_be_made=False)

    def as_a_count(self, name: str, kind: str) -> Role | None:
        """The input's role, if it hides padding as `lengths` or `fractions` do."""
        for target, axes in self._targets(name):
            role = Role(kind, tuple(axes.values()))
            if _HidingTest(self._subject, self._recipe, name, role, target, axes).passes():
                return role
        return None

    def _candidates(self, kind: str) -> list[str]:
        """The inputs whose dtype, shape and samples allow this role, the hinted ones first."""
        recipe, names = self._recipe, []
        for name, each in recipe.inputs.items():
            is_ragged = not each.is_one_number and len(recipe.ragged_axes(name)) == len(each.shape) - 1
            if kind == "lengths":  # Its trial changes the number, which one from a sample must otherwise keep.
                is_possible = each.is_one_number and each.dtype != bool and (each.hint or not each.sampled)
            elif kind == "mask":
                is_binary = all(np.isin(row, (0, 1)).any() and len(np.unique(row)) <= 2 for row in each.sampled)
                is_possible = is_ragged and is_binary and (each.largest > 0 or each.hint == "mask")
            else:
                is_possible = is_ragged and len(each.shape) == 2 and each.dtype.kind in "iu"
            if is_possible and name not in recipe.roles:
                names.append(name)
        return sorted(names, key=lambda name: recipe.inputs[name].hint != kind)

    def _dimensions_of(self, name: str) -> tuple[Dimension, ...]:
        return tuple(self._recipe.ragged_axes(name).values())

    def _targets(self, name: str) -> list[tuple[str, _Axes]]:
        """The inputs that this one may describe, with the axes in question, the likeliest first."""
        recipe, own, targets = self._recipe, self._dimensions_of(name), []
        is_untied = all(len(each.slots) == 1 for each in own)
        for target in recipe.inputs:
            if target != name and target not in recipe.roles:
                for pairs in combinations(recipe.ragged_axes(target).items(), len(own) or 1):
                    if is_untied or tuple(dimension for _, dimension in pairs) == own:
                        targets.append((target, dict(pairs)))
        unhinted = [each for each in targets if not recipe.inputs[each[0]].hint]
        targets = [each for each in unhinted if not recipe.inputs[each[0]].is_binary] or unhinted or targets
        return sorted(targets, key=lambda each: -len(recipe.inputs[each[0]].shape))[:_MOST_TARGETS]

    def _find_masks(self, marks: tuple[float, float]) -> None:
        recipe, found = self._recipe, list[_Mask]()
        for name in self._candidates("mask"):
            each = recipe.inputs[name]
            may_hold = {_PLAIN: True, _INVERTED: each.hint == "mask" or each.dtype == bool, _ADDED: each.is_float}
            if may_hold[marks] and (mask := self._as_a_mask(name, marks)):
                if each.hint == "mask":
                    self._adopt(name, mask.role)
                else:
                    found.append(mask)

        def rank(mask: _Mask) -> int:
            return {"b": 0, "u": 1, "i": 1}.get(recipe.inputs[mask.name].dtype.kind, 2)

        # In a product, either factor hides the other. Only a plainer dtype then tells which is the mask.
        for mask in found:
            rivals = [other for other in found if other.name == mask.target or other.role == mask.role]
            is_plainest = all(rank(mask) < rank(other) for other in rivals if other is not mask)
            if is_plainest and mask.target not in recipe.roles and not self._holder("mask", mask.role.dimensions):
                self._adopt(mask.name, mask.role)

    def _as_a_mask(self, name: str, marks: tuple[float, float]) -> _Mask | None:
        for target, axes in self._targets(name):
            if self._holder("mask", described := tuple(axes.values())):
                continue
            role = Role("mask", self._dimensions_of(name), marks=marks)
            if (test := _HidingTest(self._subject, self._recipe, name, role, target, axes)).passes():
                if self._recipe.inputs[name].hint != "mask" and test.hides_the_end() and self._holds_ids(name, target):
                    return None
                return _Mask(name, target, Role("mask", described, marks == _PLAIN, marks))
        return None

    def _holds_ids(self, name: str, target: str) -> bool:
        """Whether a seeming mask is really ids, with 0 for padding. An answer jumps between ids, but not in a mask."""
        each = self._recipe.inputs[name]
        if not isinstance(each.varied, Integers) or each.largest < 3:
            return False
        request = self._recipe.make(varied=[target])
        low, middle, high = (
            self._subject.ask(request | {name: np.full_like(request[name], each.largest - less)}) for less in (2, 1, 0)
        )
        return bool(low and middle and high and not all(_are_in_line(low[n], middle[n], high[n]) for n in middle))

    def _go_by_hints(self) -> None:
        """Where no trial showed anything that describes a dimension, a hint stands."""
        recipe = self._recipe
        shown = {each for role in recipe.roles.values() for each in role.dimensions}
        for hint in ("mask", "lengths"):
            for name in self._candidates(hint):
                described = {tuple(axes.values()) for _, axes in self._targets(name)}
                if recipe.inputs[name].hint == hint and len(described) == 1:
                    [dimensions] = described
                    has_another_use = bool(shown.intersection(dimensions)) and self._matters(name)
                    if not has_another_use and not self._holder(hint, dimensions):
                        self._adopt(name, Role(hint, dimensions))

    def _find_positions(self, name: str) -> None:
        """No answer tells where positions start, so a sample must, or what the model does without them."""
        for target, axes in self._targets(name)[:1]:
            described, role = tuple(axes.values()), Role("positions", self._dimensions_of(name))
            if self._holder("positions", described) or self._recipe.inputs[target].is_binary:
                return
            each = self._recipe.inputs[name]
            may_count = each.hint == "positions" or each.largest >= described[0].usual
            if self._counts_from_0(name, self._holder("mask", described)) or (
                each.is_optional and may_count and self._is_the_default(name, role) and self._matters(name)
            ):
                self._adopt(name, Role("positions", described))

    def _counts_from_0(self, name: str, mask: str | None) -> bool:
        """Whether the samples have this input, and in every row it counts the content from 0."""
        rows = []
        for sample in [sample for sample in self._recipe.samples if name in sample]:
            has_mask = mask in sample and sample[mask].shape == sample[name].shape
            is_content = sample[mask] != 0 if mask and has_mask else np.ones(sample[name].shape, bool)
            rows += [row[kept] for row, kept in zip(sample[name], is_content, strict=True)]
        return any(len(row) > 2 for row in rows) and all(np.array_equal(row, np.arange(len(row))) for row in rows)

    def _tie_token_types(self) -> None:
        """Gives token types the length of the only other dimension. A model that ignores them takes any length."""
        recipe = self._recipe
        for own, other in permutations(recipe.dimensions) if len(recipe.dimensions) == 2 else ():
            is_types = len(own.slots) == 1 and recipe.inputs[own.slots[0].name].hint == "types"
            if is_types and own.taken[0] <= other.taken[0]:
                other.slots += own.slots
                recipe.dimensions.remove(own)
                return

    def _holder(self, kind: str, dimensions: tuple[Dimension, ...]) -> str | None:
        """The input that has this role already."""
        return next((name for name, role in self._recipe.roles.items() if role[:2] == (kind, dimensions)), None)

    def _matters(self, name: str) -> bool:
        """Whether the answer changes between the input's safe values and zeros."""
        request = self._recipe.make(varied=[other for other in self._recipe.inputs if other != name])
        return not self._agree(request, request | {name: request[name] * 0})

    def _is_the_default(self, name: str, role: Role) -> bool:
        """Whether a client that leaves it out gets what the gateway would make for it."""
        for style in STYLES[:2]:
            request = self._recipe.make(style=style)
            made = role.values(request.pop(name).shape, self._recipe.all_lengths({}), {})
            if not self._agree(request | {name: self._recipe.inputs[name].cast(made)}, request):
                return False
        return True

    def _agree(self, request: Tensors, other: Tensors) -> bool:
        first, second = self._subject.ask(request), self._subject.ask(other)
        if first is None or second is None:
            return first is second
        return not failing(compare(first, second), max(3 * self._subject.noise, 1e-4))

    def _adopt(self, name: str, role: Role) -> None:
        """Records the role, and ties the input's lengths to those that it describes, even if the model does not."""
        for own, described in zip(self._dimensions_of(name), role.dimensions, strict=False):
            if own is not described:
                described.slots += own.slots
                self._recipe.dimensions.remove(own)
        self._recipe.roles[name] = role


def _are_in_line(low: Array, middle: Array, high: Array) -> bool:
    """Whether `middle` is halfway between the others, as under a mask's equal steps. An overflow counts as such."""
    if middle.dtype.hasobject or not low.shape == middle.shape == high.shape:
        return True
    with np.errstate(all="ignore"):
        first, second, third = (each.astype(np.float64) for each in (low, middle, high))
        return not np.abs(first + third - 2 * second).max(initial=0) > 0.02 * np.abs(second).max(initial=0)


_Share = tuple[float, float]
"""From and to, as shares of a length."""
_ALL, _NOTHING = (0, 1), (0, 0)


class _Half(NamedTuple):
    marked: _Share
    """What is marked as content."""
    unchanged: _Share
    """What keeps its values while the rest gets others."""


_FIRST, _LAST = _Half((0, 0.5), (0, 0.5)), _Half((0.5, 1), (0.5, 1))
_FIRST_WITH_A_GAP = _Half((0, 0.5), (0, 0.75))
"""For a model that masks its frames, the last of which reaches past the mark."""


class _HidingTest:
    """Tests whether the input `name`, in a role, tells the model where the padding of `target` is on some axes.

    It does if, once it marks half of the content as padding, that half stops mattering and the other half still does.
    """

    def __init__(
        self, subject: Subject, recipe: Recipe, name: str, role: Role, target: str, axes: Mapping[int, Dimension]
    ) -> None:
        self._subject, self._recipe, self._name, self._role = subject, recipe, name, role
        self._target, self._axes, self._still = target, axes, max(2 * subject.noise, 1e-5)
        # Where the model lets the two differ in length, they have the target's here.
        own = {own: other.usual for own, other in zip(role.dimensions, axes.values(), strict=True)}
        self._lengths = recipe.all_lengths(own)
        rows = min(subject.most_rows, 8 if subject.is_narrow else 1)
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
        """False for a mask that hides only the start, as a decoder's does: its answer is read from the last token."""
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
        before, after = dict(self._parts(halved, half)), dict(self._parts(changed, half))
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
        before, after = dict(self._parts(first, half)), dict(self._parts(second, half))
        return any(self._differ(before[key], after[key]) for key in keys)

    def _differ(self, first: Array, second: Array) -> bool:
        """Whether they clearly differ. A label or two may change, or stay the same, by luck."""
        if first.shape == second.shape and not is_float(first.dtype):
            return bool(np.count_nonzero(first != second) >= min(4, first.size) > 1)
        return compare({"": first}, {"": second})[""].relative > 10 * self._still

    def _parts(self, answer: Tensors, half: _Half) -> Iterator[tuple[str, Array]]:
        """Each output, and what of it stands for the marked half, since the rest of a ragged one may be anything."""
        for name, output in answer.items():
            index = [
                self._marked_part(half, output.shape[axis]) if len(seen) > 1 else slice(None)
                for axis, seen in self._subject.sizes_of(name).items()
            ]
            yield from [(f"all of {name}", output), (f"half of {name}", output[:, *index])]

    def _marked_part(self, half: _Half, size: int) -> slice:
        """The marked half of an output's axis. If its size is no input's, the step at the mark is left out."""
        span, margin = _span(half.marked, size), size not in self._lengths.values()
        return slice(span.start + margin, None) if half is _LAST else slice(max(span.stop - margin, 0))

    def _is_counted(self, whole: Tensors) -> bool:
        """Whether the model hides nothing, but counts the content: to divide a sum, or to give a length."""
        role, recipe = self._role, self._recipe
        is_a_count = role.kind == "lengths" and not recipe.inputs[self._name].is_float and len(recipe.dimensions) == 1
        if not is_a_count and (role.kind, role.marks) != ("mask", _PLAIN):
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
