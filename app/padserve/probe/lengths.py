"""Finds the lengths that a model takes along one dimension."""

from bisect import bisect_left
from collections.abc import Sequence

from padserve.probe.first_request import COMMON_LENGTHS, USUAL_LENGTH
from padserve.probe.recipe import Dimension, Recipe
from padserve.probe.subject import Subject

_FAR, _FAR_IN_A_SIGNAL = 1100, 20_000
"""A limit is looked for up to here, while answers are small and quick."""
_MOST_REPLY_BYTES, _MOST_SECONDS, _MOST_SECONDS_IN_A_SIGNAL = 8 << 20, 3.0, 0.25
_USUAL_IN_A_SIGNAL, _USUAL_IN_A_PICTURE = 1536, 64
_LEAST_STEPS, _MOST_USUAL_ELEMENTS = 4, 1 << 16


def find_lengths(subject: Subject, recipe: Recipe, dimension: Dimension, another: int) -> None:
    """Fills in the dimension. The model takes its usual length and `another`."""
    search = _Search(subject, recipe, dimension, another)
    step = search.step()
    if step > 1 and not search.takes_every(step):
        dimension.taken = search.few(step)
        subject.say(f"{dimension}: only the lengths {', '.join(map(str, dimension.taken))} are taken")
    else:
        shortest, (longest, dimension.is_limited) = search.shortest(step), search.longest(step)
        dimension.taken = range(shortest, longest + 1, step)
        steps = f" in steps of {step}" if step > 1 else ""
        end = f"up to {longest}" if dimension.is_limited else f"to {longest} at least"
        subject.say(f"{dimension}: lengths from {shortest} {end}{steps} are taken")
    _choose_usual(subject, recipe, dimension)


def _choose_usual(subject: Subject, recipe: Recipe, dimension: Dimension) -> None:
    """A short length, but long enough that half of it is still taken, and still shows in every ragged output."""
    is_a_picture = any(len(recipe.inputs[name].shape) > 3 for name, _ in dimension.slots)
    usual = _USUAL_IN_A_SIGNAL if recipe.is_signal(dimension) else _USUAL_IN_A_PICTURE if is_a_picture else USUAL_LENGTH
    least = max(usual, 3 * dimension.taken[0])
    for length in dict.fromkeys(dimension.near(least * times) for times in (1, 2, 4, 8)):
        if (answer := subject.ask(recipe.make({dimension: length}, varied=()))) is None:
            return
        dimension.usual = length
        sizes = [(output.shape[axis], seen) for name, output in answer.items() for axis, seen in subject.sizes_of(name)]
        is_roomy = all(size >= _LEAST_STEPS or max(seen) < _LEAST_STEPS for size, seen in sizes)
        if is_roomy or recipe.elements({}) > _MOST_USUAL_ELEMENTS:
            return


class _Search:
    def __init__(self, subject: Subject, recipe: Recipe, dimension: Dimension, another: int) -> None:
        self._subject, self._recipe, self._dimension = subject, recipe, dimension
        self._usual, self._another = dimension.usual, another
        self._known = {self._usual: True, another: True}
        self._quoted: list[int] = []
        self._reply_bytes = 0

    def takes(self, length: int) -> bool:
        if length < 1 or not (length in self._known or self._recipe.may_send({self._dimension: length})):
            return False
        if length not in self._known:
            answer = self._subject.ask(self._recipe.make({self._dimension: length}, varied=()))
            self._known[length] = answer is not None
            if answer is None:
                self._quoted += self._subject.quoted_numbers[:4]
            else:
                self._reply_bytes = sum(output.nbytes for output in answer.values())
        return self._known[length]

    def step(self) -> int:
        """It divides the gap between the two known lengths, so that is cut down by one prime at a time."""
        direction, step = (1 if self._another > self._usual else -1), abs(self._another - self._usual)
        if self.takes(self._usual + direction):
            return 1
        for prime in _primes_of(step):
            while step % prime == 0 and self.takes(self._usual + direction * step // prime):
                step //= prime
        return step

    def takes_every(self, step: int) -> bool:
        return any(all(self.takes(self._usual + sign * count * step) for count in (1, 2, 3, 4, 5)) for sign in (1, -1))

    def few(self, step: int) -> list[int]:
        nearby = [self._usual + count * step for count in range(-5, 6)]
        guesses = [*list(dict.fromkeys(self._quoted))[:12], *nearby, *COMMON_LENGTHS, 48, 96, 192, 768, 2048]
        for length in guesses:
            if length <= 8 * max(*self._taken(), 64):
                self.takes(length)
        return self._taken()

    def shortest(self, step: int) -> int:
        below = range(self._usual % step or step, self._taken()[0] + 1, step)
        return below[0] if self.takes(below[0]) else below[bisect_left(below, True, key=self.takes)]

    def longest(self, step: int) -> tuple[int, bool]:
        """The longest that was taken, and whether that is the model's limit."""
        length = self._taken()[-1]
        while (longer := self._further(length, step)) and self.takes(longer):
            length = longer
        if not longer:
            return length, False
        between = range(length, longer + 1, step)
        for guess in [*self._quoted[-4:], *(2**power for power in range(3, 16))]:
            if guess in between[1:-1]:
                between = _from(between, guess) if self.takes(guess) else between[: between.index(guess) + 1]
        if self.takes(between[1]):
            between = between[bisect_left(between, True, key=lambda length: not self.takes(length)) - 1 :]
        # A sample that cannot be made longer may only be one that was stretched wrongly.
        sampled = {row.shape[axis] for name, axis in self._dimension.slots for row in self._recipe.inputs[name].sampled}
        return between[0], between[0] not in sampled and self._refuses_always(between[1])

    def _further(self, length: int, step: int) -> int | None:
        is_far, seconds = length >= _FAR, _MOST_SECONDS
        if is_far and self._recipe.is_signal(self._dimension):
            is_far, seconds = length >= _FAR_IN_A_SIGNAL, _MOST_SECONDS_IN_A_SIGNAL
        is_enough = is_far or self._reply_bytes > _MOST_REPLY_BYTES or self._subject.seconds > seconds
        if is_enough and length >= 4 * self._taken()[0]:
            return None
        longer = length + -(-3 * length // step) * step
        return longer if self._recipe.is_small({self._dimension: longer}) else None

    def _refuses_always(self, length: int) -> bool:
        """A refusal may have been a passing fault, or a matter of the other dimensions."""
        others = [each for each in self._recipe.dimensions if each is not self._dimension]
        for scale in (0.5, 2):
            lengths = {each: max(int(scale * each.usual), 1) for each in others} | {self._dimension: length}
            if self._subject.ask(self._recipe.make(lengths, varied=())) is not None:
                return False
        return True

    def _taken(self) -> list[int]:
        return sorted(length for length, is_taken in self._known.items() if is_taken)


def _from(lengths: range, first: int) -> range:
    return lengths[lengths.index(first) :]


def _primes_of(number: int) -> Sequence[int]:
    primes = []
    for factor in range(2, number + 1):
        if number % factor == 0:
            primes.append(factor)
        while number % factor == 0:
            number //= factor
    return primes
