"""Finds which open axes really vary, and which of those must have the same length."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice

from padserve.probe.first_request import COMMON_LENGTHS
from padserve.probe.lengths import find_lengths
from padserve.probe.recipe import Dimension, Recipe, Slot
from padserve.probe.subject import Subject

_MOST_SUBSETS = 40


def find_dimensions(subject: Subject, recipe: Recipe) -> None:
    """Adds them to the recipe, with the lengths that the model takes."""
    by_size: dict[int, list[Slot]] = {}
    for name, each in recipe.inputs.items():
        for axis in each.open_axes:
            by_size.setdefault(each.shape[axis], []).append(Slot(name, axis))
    others: dict[Dimension, int] = {}
    for size, slots in by_size.items():
        while found := _another_length(subject, recipe, slots, size):
            free, length = found
            others |= {Dimension(tied, size): length for tied in _tied_sets(subject, recipe, free, length)}
            slots = [slot for slot in slots if slot not in free]
        if slots:
            subject.say(f"{Dimension(slots, size)}: no other length than {size} is taken")
    # Byte strings cannot be padded, so requests that differ in their number never share a batch.
    recipe.dimensions = [each for each in others if not any(recipe.inputs[n].dtype.hasobject for n, _ in each.slots)]
    for dimension in recipe.dimensions:
        find_lengths(subject, recipe, dimension, others[dimension])


def _takes(subject: Subject, recipe: Recipe, slots: Sequence[Slot], length: int) -> bool:
    lengths = {Dimension(list(slots), length): length}
    return recipe.may_send(lengths) and subject.ask(recipe.make(lengths, varied=())) is not None


def _another_length(subject: Subject, recipe: Recipe, slots: list[Slot], size: int) -> tuple[list[Slot], int] | None:
    """Some of these axes, and a length that they can all change to. Never 1, which a model may take by broadcasting."""
    if not slots:
        return None
    sampled = [row.shape[axis] for name, axis in slots for row in recipe.inputs[name].sampled]
    by_axis = [[slot for slot in slots if slot.axis == axis] for axis in sorted({slot.axis for slot in slots})]
    tried = {size, 0, 1}

    def fresh(lengths: Sequence[int]) -> Iterator[int]:
        for length in lengths:
            if length not in tried:
                tried.add(length)
                yield length

    for length in chain(islice(fresh(sampled), 2), fresh([2 * size, size // 2, size + 1])):
        for some in [slots, *by_axis] if len(by_axis) > 1 else [slots]:
            if _takes(subject, recipe, some, length):
                return some, length
    few = [length for length in (*subject.quoted_numbers[:4], *COMMON_LENGTHS) if length <= 16 * max(size, 32)]
    return next(((slots, length) for length in fresh(few) if _takes(subject, recipe, slots, length)), None)


def _tied_sets(subject: Subject, recipe: Recipe, slots: list[Slot], length: int) -> Iterator[list[Slot]]:
    """A set is free of the rest if it can change without them, and they without it."""
    subsets = chain.from_iterable(combinations(slots, count) for count in range(1, len(slots) // 2 + 1))
    for some in islice(subsets, _MOST_SUBSETS):
        rest = [slot for slot in slots if slot not in some]
        if _takes(subject, recipe, some, length) and _takes(subject, recipe, rest, length):
            parts = [list(some), *_tied_sets(subject, recipe, rest, length)]
            yield from sorted(parts, key=lambda part: slots.index(part[0]))
            return
    yield slots
