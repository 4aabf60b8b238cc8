"""Finds which open axes really vary, which of those must have the same length, and the lengths that they take."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, combinations, islice

from padserve.probe.inputs import COMMON_LENGTHS, USUAL_LENGTH
from padserve.probe.recipe import Dimension, Recipe, Slot
from padserve.probe.subject import Subject

_Takes = Callable[[int], bool]
"""Asks whether the model takes a length."""
_MOST_SUBSETS = 40
_USUAL_IN_A_WAVEFORM, _USUAL_IN_A_PICTURE = 1536, 64
_LEAST_FRAMES, _MOST_USUAL_ELEMENTS = 4, 1 << 16


def find_dimensions(subject: Subject, recipe: Recipe) -> None:
    """Sets `recipe.dimensions`, each with the lengths that the model takes."""
    by_size: dict[int, list[Slot]] = {}
    for name, each in recipe.inputs.items():
        for axis in each.open_axes:
            by_size.setdefault(each.shape[axis], []).append(Slot(name, axis))
    others: dict[Dimension, int] = {}
    for size, slots in by_size.items():
        while slots and (found := _another_length(subject, recipe, slots, size)):
            free, length = found
            others |= {Dimension(tied, size): length for tied in _tied_sets(subject, recipe, free, length)}
            slots = [slot for slot in slots if slot not in free]
        if slots:
            subject.say(f"{Dimension(slots, size)}: no other length than {size} is taken")
    # Byte strings cannot be padded, so requests that differ in their number never share a batch.
    recipe.dimensions = [each for each in others if not any(recipe.inputs[n].dtype.hasobject for n, _ in each.slots)]
    for dimension in recipe.dimensions:
        _find_lengths(subject, recipe, dimension, others[dimension])


def _takes(subject: Subject, recipe: Recipe, slots: Sequence[Slot], length: int) -> bool:
    dimension = Dimension(list(slots), length)
    return recipe.may_send(dimension, length) and subject.ask(recipe.make({dimension: length}, varied=())) is not None


def _another_length(subject: Subject, recipe: Recipe, slots: list[Slot], size: int) -> tuple[list[Slot], int] | None:
    """Some of these axes, and a length that they can all change to. Never 1, which a model may take by broadcasting."""
    by_axis = [[slot for slot in slots if slot.axis == axis] for axis in sorted({slot.axis for slot in slots})]
    sampled = [length for length in dict.fromkeys(recipe.sampled_lengths(slots)) if length != size]
    near = [length for length in dict.fromkeys([*sampled[:2], size // 2, 2 * size, size - 1]) if length > 1]
    for length in near:
        for some in [slots, *by_axis] if len(by_axis) > 1 else [slots]:
            if _takes(subject, recipe, some, length):
                return some, length
    for length in dict.fromkeys([*subject.quoted_numbers, *COMMON_LENGTHS]):
        if length not in (1, size, *near) and _takes(subject, recipe, slots, length):
            return slots, length
    return None


def _tied_sets(subject: Subject, recipe: Recipe, slots: list[Slot], length: int) -> Iterator[list[Slot]]:
    """Splits axes into the sets that must change together. A set is free if it and the rest can each change alone."""
    subsets = chain.from_iterable(combinations(slots, count) for count in range(1, len(slots) // 2 + 1))
    for some in islice(subsets, _MOST_SUBSETS):
        rest = [slot for slot in slots if slot not in some]
        if _takes(subject, recipe, some, length) and _takes(subject, recipe, rest, length):
            parts = [list(some), *_tied_sets(subject, recipe, rest, length)]
            yield from sorted(parts, key=lambda part: slots.index(part[0]))
            return
    yield slots


def _find_lengths(subject: Subject, recipe: Recipe, dimension: Dimension, another: int) -> None:
    """Sets `dimension.taken`, given that its usual length and `another` are taken. It looks for no upper limit."""
    takes, first = cache(partial(_takes, subject, recipe, dimension.slots)), dimension.usual
    step = _step(takes, first, another)
    if step > 1 and not any(all(takes(first + sign * count * step) for count in range(1, 6)) for sign in (1, -1)):
        nearby = [first + count * step for count in range(-5, 6)]
        guesses = {*subject.quoted_numbers, *nearby, *COMMON_LENGTHS, 48, 96, 192}
        dimension.taken = sorted({first, another, *filter(takes, sorted(guesses))})
        subject.say(f"{dimension}: of the lengths tried, {', '.join(map(str, dimension.taken))} are taken")
    else:
        below = range(first % step or step, min(first, another) + 1, step)
        shortest = below[0] if takes(below[0]) else below[bisect_left(below, True, hi=len(below) - 1, key=takes)]
        # A stride shows only over a long stretch of a signal, whereas ids may run out of positions.
        is_signal = any(recipe.inputs[name].is_signal and not recipe.inputs[name].hint for name, _ in dimension.slots)
        goal = recipe.longest(dimension.slots) if is_signal else max(3 * USUAL_LENGTH, 3 * shortest, 6 * step)
        goals = [first + (int(goal * share) - first) // step * step for share in (1, 0.65, 0.4)]
        longest = next((each for each in goals if each > max(first, another) and takes(each)), max(first, another))
        dimension.taken = range(shortest, longest + 1, step)
        steps = f" in steps of {step}" if step > 1 else ""
        subject.say(f"{dimension}: lengths from {shortest} to {longest} at least{steps} are taken")
    _choose_usual(subject, recipe, dimension)


def _step(takes: _Takes, first: int, another: int) -> int:
    """The step between the lengths that are taken. It divides the gap between these two, so divisors are tried."""
    direction, step = (1 if another > first else -1), abs(another - first)
    if takes(first + direction):
        return 1
    for divisor in range(2, step + 1):
        while step % divisor == 0 and _is_prime(divisor) and takes(first + direction * step // divisor):
            step //= divisor
    return step


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, int(number**0.5) + 1))


def _choose_usual(subject: Subject, recipe: Recipe, dimension: Dimension) -> None:
    """A short length, but long enough that half of it is still taken, and still shows in every ragged output."""
    usual = _USUAL_IN_A_PICTURE if any(len(recipe.inputs[n].shape) > 3 for n, _ in dimension.slots) else USUAL_LENGTH
    if recipe.is_waveform(dimension):
        usual = min(_USUAL_IN_A_WAVEFORM, dimension.taken[-1] // 6)
    least = max(usual, 3 * dimension.taken[0])
    for length in dict.fromkeys(dimension.near(least * times) for times in (1, 2, 4, 8)):
        if (answer := subject.ask(recipe.make({dimension: length}, varied=()))) is None:
            return
        dimension.usual = length
        sizes = [(x.shape[axis], seen) for name, x in answer.items() for axis, seen in subject.sizes_of(name).items()]
        is_roomy = all(size >= _LEAST_FRAMES or max(seen) < _LEAST_FRAMES for size, seen in sizes)
        if is_roomy or recipe.elements() > _MOST_USUAL_ELEMENTS:
            return
