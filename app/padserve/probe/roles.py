"""Finds the inputs that describe others: masks, lengths, fractions and positions.

A padded batch cannot show these, since any input that is padded with 0 beside the ids passes as their mask. So each is
held to what its role means. An input that shows none stays one that clients send, which is always safe.
"""

from collections.abc import Iterator
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from padserve.core.dtypes import find_dtype
from padserve.gateway.difference import compare, worst
from padserve.gateway.trials import Tensors
from padserve.probe.hiding import HidingTest
from padserve.probe.hints import is_named_as, possible_roles
from padserve.probe.lengths import find_lengths
from padserve.probe.recipe import Dimension, Recipe, Role
from padserve.probe.subject import Subject
from padserve.probe.values import STYLES, Integers

_Axes = dict[int, Dimension]
_PLAIN, _INVERTED, _ADDED = (1, 0), (0, 1), (0, -1e4)
"""What masks hold on the content and on the padding. The gateway can make the first kind, and pad the others."""
_MOST_TARGETS = 6
_HUGE = 1 << 30


class _Hider(NamedTuple):
    name: str
    target: str
    role: Role


class Roles:
    def __init__(self, subject: Subject, recipe: Recipe, has_samples: bool) -> None:
        self._subject, self._recipe, self._has_samples = subject, recipe, has_samples

    def find(self) -> None:
        """Adds them to the recipe. Lengths go first, since a wrong one would hide what a mask does."""
        for name in self._candidates("lengths", "fractions"):
            self._find_count(name)
        for marks in (_PLAIN, _INVERTED, _ADDED):
            self._find_masks(marks)
        self._go_by_hints()
        for name in self._candidates("positions"):
            self._find_positions(name)
        self._tie_token_types()
        for name, role in self._recipe.roles.items():
            if self._recipe.inputs[name].is_optional and not self._is_the_default(name, role):
                self._recipe.roles[name] = role._replace(can_be_made=False)

    def _candidates(self, *kinds: str) -> list[str]:
        """The hinted ones first."""
        recipe = self._recipe
        names = [
            name
            for name, each in recipe.inputs.items()
            if name not in recipe.roles and set(kinds) & set(possible_roles(each))
            if len(recipe.ragged_axes(name)) == (0 if each.is_one_number else len(each.shape) - 1)
        ]
        return sorted(names, key=lambda name: recipe.inputs[name].hint not in kinds)

    def _targets(self, name: str, own: tuple[Dimension, ...]) -> list[tuple[str, _Axes]]:
        """The inputs that it may describe, with the axes in question, the likeliest first. `own` are its dimensions."""
        recipe, targets = self._recipe, []
        is_untied = all(len(each.slots) == 1 for each in own)
        for target in recipe.inputs:
            if target != name and target not in recipe.roles:
                for pairs in combinations(recipe.ragged_axes(target).items(), len(own) or 1):
                    if is_untied or tuple(dimension for _, dimension in pairs) == own:
                        targets.append((target, dict(pairs)))
        unhinted = [each for each in targets if not recipe.inputs[each[0]].hint]
        targets = [each for each in unhinted if not recipe.is_binary(each[0])] or unhinted or targets
        return sorted(targets, key=lambda each: -len(recipe.inputs[each[0]].shape))[:_MOST_TARGETS]

    def _find_count(self, name: str) -> None:
        for kind in possible_roles(self._recipe.inputs[name]):
            for target, axes in self._targets(name, ()):
                role = Role(kind, tuple(axes.values()))
                if HidingTest(self._subject, self._recipe, name, role, target, axes).passes():
                    self._recipe.roles[name] = role
                    return

    def _find_masks(self, marks: tuple[float, float]) -> None:
        recipe, found = self._recipe, list[_Hider]()
        for name in self._candidates("mask"):
            if self._may_hold(name, marks) and (hider := self._hides(name, marks)):
                if recipe.inputs[name].hint == "mask":
                    self._adopt(name, hider.role)
                else:
                    found.append(hider)

        def rank(hider: _Hider) -> int:
            return {"b": 0, "u": 1, "i": 1}.get(recipe.inputs[hider.name].dtype.kind, 2)

        # In a product, either factor hides the other. Only a plainer dtype then tells which is the mask.
        for each in found:
            rivals = [other for other in found if other.name == each.target or other.role == each.role]
            is_plainest = all(rank(each) < rank(other) for other in rivals if other is not each)
            if is_plainest and each.target not in recipe.roles and not self._has_role("mask", each.role.dimensions):
                self._adopt(each.name, each.role)

    def _hides(self, name: str, marks: tuple[float, float]) -> _Hider | None:
        recipe = self._recipe
        own = tuple(recipe.ragged_axes(name).values())
        for target, axes in self._targets(name, own):
            if self._has_role("mask", described := tuple(axes.values())):
                continue
            test = HidingTest(self._subject, recipe, name, Role("mask", own, marks=marks), target, axes)
            if test.passes():
                is_doubtful = recipe.inputs[name].hint != "mask" and test.hides_the_end()
                if is_doubtful and self._holds_ids(name, target):
                    return None
                return _Hider(name, target, Role("mask", described, marks == _PLAIN, marks))
        return None

    def _may_hold(self, name: str, marks: tuple[float, float]) -> bool:
        """The rarer kinds are tried only where something speaks for a mask."""
        each = self._recipe.inputs[name]
        if marks == _PLAIN:
            return True
        return each.is_float if marks == _ADDED else each.hint == "mask" or each.dtype == bool

    def _holds_ids(self, name: str, target: str) -> bool:
        """A model may take the id 0 for padding. Unlike a mask, ids have a meaning of their own for each value."""
        varied = self._recipe.inputs[name].varied
        if not isinstance(varied, Integers) or varied.stop < 4:
            return False
        if (self._recipe.inputs[target].is_float or self._is_a_vocabulary(target)) and not self._is_a_vocabulary(name):
            return False
        step = 37 if varied.stop > 3 * 37 else 1
        request = self._recipe.make(varied=[target])
        answers = [self._subject.ask(request | {name: np.full_like(request[name], k * step)}) for k in (1, 2, 3)]
        low, middle, high = answers
        return low is not None and middle is not None and high is not None and not _are_in_line(low, middle, high)

    def _is_a_vocabulary(self, name: str) -> bool:
        each = self._recipe.inputs[name]
        if each.dtype.kind not in "iu" or self._recipe.is_binary(name):
            return False
        request = self._recipe.make(varied=())
        huge = min(_HUGE, find_dtype(each.dtype).bounds[1])
        return self._subject.ask(request | {name: np.full_like(request[name], huge)}) is None

    def _go_by_hints(self) -> None:
        """Where no trial showed anything that describes a dimension, a hint stands."""
        recipe = self._recipe
        shown = {each for role in recipe.roles.values() for each in role.dimensions}
        for name in self._candidates("mask", "lengths"):
            hint, own = recipe.inputs[name].hint, tuple(recipe.ragged_axes(name).values())
            described = {tuple(axes.values()) for _, axes in self._targets(name, own)}
            if hint in ("mask", "lengths") and len(described) == 1:
                [dimensions] = described
                has_another_use = bool(shown.intersection(dimensions)) and self._matters(name)
                if not has_another_use and not self._has_role(hint, dimensions):
                    self._adopt(name, Role(hint, dimensions))

    def _has_role(self, kind: str, dimensions: tuple[Dimension, ...]) -> bool:
        return any(role.kind == kind and role.dimensions == dimensions for role in self._recipe.roles.values())

    def _matters(self, name: str) -> bool:
        request = self._recipe.make(varied=[other for other in self._recipe.inputs if other != name])
        return not self._agree(request, request | {name: request[name] * 0})

    def _find_positions(self, name: str) -> None:
        """Nothing in an answer tells a table of positions from a table of tags. What the model does without it may."""
        recipe, each = self._recipe, self._recipe.inputs[name]
        own = tuple(recipe.ragged_axes(name).values())
        is_left_out = self._has_samples and not each.sampled and not each.is_optional
        for _, axes in self._targets(name, own)[:1]:
            role = Role("positions", own)
            if self._has_role("positions", tuple(axes.values())) or not self._takes(name, role):
                return
            is_the_default = each.is_optional and self._is_the_default(name, role) and self._matters(name)
            if is_the_default or each.hint == "positions" or (is_left_out and not is_named_as("types", name)):
                self._adopt(name, Role("positions", tuple(axes.values())))
                [dimension] = axes.values()
                if not each.hint and dimension.taken[0] < dimension.usual:  # Only now do they count up, and run out.
                    find_lengths(self._subject, recipe, dimension, another=dimension.taken[0])

    def _tie_token_types(self) -> None:
        """A model may ignore them, and so take any number. Beside one other length, they can only have that."""
        recipe = self._recipe
        for own, other in permutations(recipe.dimensions) if len(recipe.dimensions) == 2 else ():
            if len(own.slots) == 1 and is_named_as("types", own.slots[0].name) and own.taken[0] <= other.taken[0]:
                other.slots += own.slots
                recipe.dimensions.remove(own)
                return

    def _takes(self, name: str, role: Role) -> bool:
        return self._subject.ask(next(self._requests_with(name, role))) is not None

    def _is_the_default(self, name: str, role: Role) -> bool:
        """Whether a client that leaves it out gets what the gateway would make for it."""
        requests = self._requests_with(name, role)
        return all(self._agree(each, {key: each[key] for key in each if key != name}) for each in requests)

    def _requests_with(self, name: str, role: Role) -> Iterator[Tensors]:
        for style in STYLES[:2]:
            request = self._recipe.make(style=style)
            values = role.values(request[name].shape, self._recipe.all_lengths({}), {})
            yield request | {name: self._recipe.inputs[name].cast(values)}

    def _agree(self, request: Tensors, other: Tensors) -> bool:
        first, second = self._subject.ask(request), self._subject.ask(other)
        if first is None or second is None:
            return first is second
        return worst(compare(first, second))[1].relative <= max(3 * self._subject.noise, 1e-5)

    def _adopt(self, name: str, role: Role) -> None:
        """A model may take a mask of any length. From here on it has that of what it describes."""
        for own, described in zip(self._recipe.ragged_axes(name).values(), role.dimensions, strict=False):
            if own is not described:
                described.slots += own.slots
                self._recipe.dimensions.remove(own)
        self._recipe.roles[name] = role


def _are_in_line(low: Tensors, middle: Tensors, high: Tensors) -> bool:
    """As they are where a mask is compared with 0, or multiplies. An overflow is no sign of ids either."""
    for name, output in middle.items():
        if output.dtype.hasobject or not low[name].shape == output.shape == high[name].shape:
            continue
        with np.errstate(all="ignore"):
            first, second, third = (each[name].astype(np.float64) for each in (low, middle, high))
            if np.abs(first + third - 2 * second).max(initial=0) > 0.02 * np.abs(second).max(initial=0):
                return False
    return True
