"""Finds a request that the model takes at all. Every later step changes one thing about it."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

import numpy as np

from padserve.core.plan import OPEN
from padserve.formats.open_inference import Signature
from padserve.gateway.trials import Tensors
from padserve.probe.hints import hint_of, is_named_as
from padserve.probe.recipe import Input, Recipe, Slot
from padserve.probe.samples import numpy_dtype
from padserve.probe.subject import ProbeError, Subject
from padserve.probe.values import Constant, Sampled, Values, as_long, counting, positive

_Sizes = dict[Slot, int]
_Guess = tuple[Mapping[str, Values], _Sizes]
"""Values for some inputs, and a size for every open axis."""
USUAL_LENGTH = 24
COMMON_LENGTHS = (64, 16, 32, 128, 512, 480, 8, 224, 256, 10, 20, 50, 100, 4, 384, 640, 1024, 3200, 16_000, 48_000)
_OWN_SIZES = (3, 1, 80, 16_000, 512, 128, 768)
"""For an axis that may differ from the others: channels, features, or a waveform beside tokens."""
_MOST_GUESSES, _MOST_QUOTED, _MOST_SAMPLES = 120, 8, 4
_STATIC_ROWS = (2, 4, 8, 16)
_BY_HINT: dict[str | None, Values] = {"positions": counting, "lengths": as_long, "mask": Constant(1)}


def find_first_request(
    subject: Subject, signatures: Sequence[Signature], samples: Sequence[Tensors], rng: np.random.Generator
) -> Recipe:
    """A recipe whose safe values, at its usual shapes, the model takes. It begins with the required inputs alone."""
    inputs = {each.name: _input_of(each, samples) for each in signatures}
    listed = {each.get("name"): each for each in subject.metadata.upstream_config.get("input") or ()}
    for name in listed.keys() & inputs.keys():
        inputs[name].is_optional = bool(listed[name].get("optional"))
    needed = {name: each for name, each in inputs.items() if not each.is_optional or each.sampled}
    recipe = Recipe(needed or dict(islice(inputs.items(), 1)), rng)
    _guess_until_taken(subject, recipe, samples)
    for name in [name for name in inputs if name not in recipe.inputs]:
        _add_if_taken(subject, recipe, name, inputs[name])
    recipe.inputs = {name: each for name, each in inputs.items() if name in recipe.inputs}
    if not listed and len(inputs) > 1:
        request = recipe.make(varied=())
        for name, each in inputs.items():
            each.is_optional = subject.ask({key: request[key] for key in request if key != name}) is not None
    return recipe


def _input_of(signature: Signature, samples: Sequence[Tensors]) -> Input:
    name, dtype, shape = signature.name, numpy_dtype(signature), [1, *signature.shape[1:]]
    if shape == [1, OPEN] and is_named_as("lengths", name):
        shape = [1, 1]
    open_axes = [axis for axis, size in enumerate(shape) if size == OPEN]
    rows = [row for sample in samples if name in sample for row in np.split(sample[name], len(sample[name]))]
    shape = list(rows[0].shape) if rows else [USUAL_LENGTH if size == OPEN else size for size in shape]
    plain: Values = Sampled(rows) if rows else Constant(b"1" if dtype.hasobject else 1)
    each = Input(dtype, shape, open_axes, plain, plain, sampled=rows)
    each.hint = hint_of(name, each, samples)
    each.safe = _BY_HINT.get(each.hint, plain)
    return each


def _guess_until_taken(subject: Subject, recipe: Recipe, samples: Sequence[Tensors]) -> None:
    safe, refusals = {name: each.safe for name, each in recipe.inputs.items()}, []

    def is_taken(values: Mapping[str, Values], sizes: _Sizes) -> bool:
        _apply(recipe, {**safe, **values}, sizes)
        if not recipe.is_small({}) and not samples:
            return False
        if subject.ask(recipe.make(varied=())) is not None:
            return True
        refusals.append(subject.refusal)
        return False

    first = _sizes_of(recipe)
    guesses = _from_samples(recipe, samples) if samples else _made_up(subject, recipe)
    if any(is_taken(*guess) for guess in islice(guesses, _MOST_GUESSES)):
        return
    if not subject.batch:  # A static batch size need not show in the metadata.
        for rows in [rows for rows in _STATIC_ROWS if rows <= subject.most_rows]:
            subject.batch = {"sizes": [rows]}
            if is_taken({}, first):
                return
            subject.batch = {}
    said = refusals[0] if refusals else "nothing, since all were too large to send"
    if samples:
        raise ProbeError(f"the model refuses the samples. It said: {said}")
    raise ProbeError(
        f"made-up inputs will not do, so give samples: real requests, each saved with numpy.savez. "
        f"The model refused {len(refusals)} kinds of them, and said of the first: {said}"
    )


def _add_if_taken(subject: Subject, recipe: Recipe, name: str, each: Input) -> None:
    """An optional input may exclude another, as embeddings do ids."""
    choices = list(_sizes_like({name: each}, list(_sizes_of(recipe).values())))
    recipe.inputs[name] = each
    for values, sizes in product([each.safe, Constant(0)], choices[:4]):
        _apply(recipe, {name: values}, sizes)
        if subject.ask(recipe.make(varied=())) is not None:
            return
    subject.say(f"the optional input {name} is left out of all trials, since {subject.refusal}")
    del recipe.inputs[name]


def _apply(recipe: Recipe, values: Mapping[str, Values], sizes: _Sizes) -> None:
    for name, safe in values.items():
        recipe.inputs[name].safe = recipe.inputs[name].varied = safe
    for (name, axis), size in sizes.items():
        recipe.inputs[name].shape[axis] = size


def _sizes_of(recipe: Recipe) -> _Sizes:
    return {Slot(name, axis): each.shape[axis] for name, each in recipe.inputs.items() for axis in each.open_axes}


def _sizes_like(inputs: Mapping[str, Input], known: Sequence[int]) -> Iterator[_Sizes]:
    """Each way to give the open axes of these inputs sizes that others have."""
    slots = [Slot(name, axis) for name, each in inputs.items() for axis in each.open_axes]
    for sizes in product(dict.fromkeys(known or [USUAL_LENGTH]), repeat=len(slots)):
        yield dict(zip(slots, sizes, strict=True))


def _from_samples(recipe: Recipe, samples: Sequence[Tensors]) -> Iterator[_Guess]:
    """A sample may leave out the inputs that the gateway would make."""
    changes = _other_values(recipe)
    for values, sample in product(changes, samples[:_MOST_SAMPLES]):
        own = {slot: sample[slot.name].shape[slot.axis] for slot in _sizes_of(recipe) if slot.name in sample}
        rows = {name: Sampled([array[:1]]) for name, array in sample.items() if not recipe.inputs[name].hint}
        missing = {name: each for name, each in recipe.inputs.items() if name not in sample}
        for sizes in islice(_sizes_like(missing, list(own.values())), 16):
            yield rows | values, own | sizes


def _made_up(subject: Subject, recipe: Recipe) -> Iterator[_Guess]:
    usual, changes = _sizes_of(recipe), _other_values(recipe)
    yield from ((values, usual) for values in changes)
    for values in changes[:3] if usual else ():
        yield from ((values, sizes) for sizes in _other_sizes(subject, recipe, usual))


def _other_values(recipe: Recipe) -> list[dict[str, Values]]:
    """The likeliest changes to the safe values, beginning with none."""
    free = {name: each for name, each in recipe.inputs.items() if not each.sampled and not each.dtype.hasobject}
    numbers = [name for name, each in free.items() if each.is_one_number and not each.is_float]
    integers = [name for name, each in free.items() if each.dtype.kind in "iu" and not each.hint]
    changes: list[dict[str, Values]] = [{}, dict.fromkeys(numbers, as_long)]
    changes += [{name: Constant(0)} for name in reversed(integers)]
    changes += [{name: as_long if name in numbers else Constant(5)} for name in integers]
    changes.append(dict.fromkeys(integers, Constant(0)))
    changes.append({name: positive for name, each in free.items() if each.is_float and not each.hint})
    misled = {name: each for name, each in recipe.inputs.items() if each.hint}
    changes.append({name: Sampled(each.sampled) if each.sampled else Constant(1) for name, each in misled.items()})
    return [values for place, values in enumerate(changes) if values not in changes[:place]]


def _other_sizes(subject: Subject, recipe: Recipe, usual: _Sizes) -> Iterator[_Sizes]:
    """Each is given once the one before has been refused, so that the numbers in that refusal can go next."""
    apart = _may_differ(recipe, list(usual))
    line = deque(dict.fromkeys(usual, length) for length in COMMON_LENGTHS)
    for place, (size, slots) in enumerate(product(_OWN_SIZES, apart)):
        line.insert(2 * place, usual | dict.fromkeys(slots, size))
    line.extend(usual | {slot: 1} for slot in usual)
    tried, quoted = [usual], {USUAL_LENGTH}
    while line:
        for number in reversed(subject.quoted_numbers[:4]):
            if number not in quoted | set(tried[-1].values()) and len(quoted) <= _MOST_QUOTED:
                quoted.add(number)
                line.extendleft(tried[-1] | dict.fromkeys(slots, number) for slots in [list(usual), *apart])
        if (sizes := line.popleft()) not in tried:
            tried.append(sizes)
            yield sizes


def _may_differ(recipe: Recipe, slots: list[Slot]) -> list[list[Slot]]:
    """Sets of axes that may need another size than the rest: one axis of floats, or the same axis of several."""
    ranks = {slot: (len(recipe.inputs[slot.name].shape), slot.axis) for slot in slots}
    floats = [slot for slot in slots if recipe.inputs[slot.name].is_float or ranks[slot][0] > 2]
    sets = [[slot] for slot in floats] + [[other for other in floats if ranks[other] == ranks[slot]] for slot in floats]
    return [each for place, each in enumerate(sets) if each != slots and each not in sets[:place]]
