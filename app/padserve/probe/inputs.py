"""Finds a request that the model takes at all, and then the most varied values that each of its inputs takes."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any

import numpy as np

from padserve.core.dtypes import Array, find_dtype, lookup_dtype
from padserve.core.plan import OPEN
from padserve.errors import InvalidRequest
from padserve.formats.arrays import dtype_name
from padserve.formats.open_inference import Signature, datatype
from padserve.probe.recipe import (
    LARGEST_ID,
    LONGEST,
    MOST_ELEMENTS,
    Constant,
    Input,
    Integers,
    Recipe,
    Sampled,
    Slot,
    Tensors,
    Values,
    counting,
    finite_values,
    noise,
    own_length,
    positive,
    words,
)
from padserve.probe.subject import ProbeError, Subject

_Sizes = dict[Slot, int]
_Guess = tuple[Mapping[str, Values], _Sizes]
"""Values for some inputs, and a size for every open axis."""
USUAL_LENGTH = 24
COMMON_LENGTHS = (64, 16, 32, 128, 512, 480, 8, 224, 256, 10, 20, 50, 100, 4, 384)
_COMMON_FEATURES = (3, 1, 80, 512, 128)
"""For an axis that may differ from the others: channels, features, or a waveform beside tokens."""
_MOST_GUESSES, _MOST_QUOTED = 120, 8
_LENGTHS_NAME = re.compile(r"^(?!max|min|out).*len(gth)?s?$", re.IGNORECASE)
_BY_HINT: dict[str | None, Values] = {"positions": counting, "lengths": own_length, "types": Constant(0)}


def read_samples(subject: Subject, given: Mapping[str, Tensors]) -> tuple[list[Signature], list[Tensors]]:
    """The model's inputs, and the samples in their dtypes. `given` has each sample by the name of its file."""
    samples = {path: {name: _as_bytes(array) for name, array in sample.items()} for path, sample in given.items()}
    signatures = {each.name: each for each in subject.metadata.inputs} or {
        name: Signature(name, datatype(dtype_name(array)), [OPEN] * array.ndim)
        for sample in samples.values()
        for name, array in sample.items()
    }
    if not signatures:
        raise ProbeError("the model has no metadata that lists its inputs, so none can be made up; give samples")
    for each in signatures.values():
        if not each.shape:
            raise ProbeError(f"the input {each.name} has no axis for the rows of a batch")
    return list(signatures.values()), [_checked(path, sample, signatures) for path, sample in samples.items()]


def _as_bytes(array: Array) -> Array:
    if array.dtype.kind not in "US":
        return array
    return (np.strings.encode(array) if array.dtype.kind == "U" else array).astype(object)


def _dtype_of(signature: Signature) -> np.dtype[Any]:
    return np.dtype(object) if signature.datatype == "BYTES" else find_dtype(signature.datatype, signature.name).numpy


def _checked(path: str, sample: Tensors, signatures: Mapping[str, Signature]) -> Tensors:
    for name, array in sample.items():
        if not (listed := signatures.get(name)):
            raise InvalidRequest(f"{path}: the model has no input {name!r}, but only {', '.join(signatures)}")
        sizes = zip(listed.shape[1:], array.shape[1:], strict=False)
        if array.ndim != len(listed.shape) or not array.size or any(size not in (OPEN, own) for size, own in sizes):
            raise InvalidRequest(
                f"{path}: {name} has the shape {list(array.shape)}, and the model takes {listed.shape}"
            )
        is_text = listed.datatype == "BYTES"
        if array.dtype.hasobject != is_text or not (is_text or lookup_dtype(array.dtype)):
            raise InvalidRequest(f"{path}: {name} is {dtype_name(array)}, and the model takes {listed.datatype}")
    if len(rows := {len(array) for array in sample.values()}) != 1:
        raise InvalidRequest(f"{path}: axis 0 of all inputs must be the same rows, but they have {sorted(rows)} there")
    return {name: array.astype(_dtype_of(signatures[name])) for name, array in sample.items()}


def find_first_request(subject: Subject, signatures: Sequence[Signature], samples: Sequence[Tensors]) -> Recipe:
    """A recipe whose safe values, at its usual shapes, the model takes. It begins with the required inputs alone."""
    inputs = {each.name: _input_of(each, samples) for each in signatures}
    listed = {each.get("name"): each for each in subject.metadata.upstream_config.get("input") or ()}
    for name in listed.keys() & inputs.keys():
        inputs[name].is_optional = bool(listed[name].get("optional"))
    needed = {name: each for name, each in inputs.items() if not each.is_optional or each.sampled}
    recipe = Recipe(needed or dict(islice(inputs.items(), 1)), samples, np.random.default_rng(0))
    _guess_until_taken(subject, recipe)
    for name in [name for name in inputs if name not in recipe.inputs]:
        _add_if_taken(subject, recipe, name, inputs[name])
    recipe.inputs = {name: each for name, each in inputs.items() if name in recipe.inputs}
    if not listed and len(inputs) > 1:
        request = recipe.make(varied=())
        for name, each in inputs.items():
            each.is_optional = subject.ask({key: request[key] for key in request if key != name}) is not None
    return recipe


def _input_of(signature: Signature, samples: Sequence[Tensors]) -> Input:
    name, dtype, shape = signature.name, _dtype_of(signature), [1, *signature.shape[1:]]
    if shape == [1, OPEN] and _LENGTHS_NAME.search(name):
        shape = [1, 1]
    open_axes = [axis for axis, size in enumerate(shape) if size == OPEN]
    rows = [row for sample in samples if name in sample for row in np.split(sample[name], len(sample[name]))]
    shape = list(rows[0].shape) if rows else [USUAL_LENGTH if size == OPEN else size for size in shape]
    plain: Values = Sampled(rows) if rows else Constant(b"1" if dtype.hasobject else 1)
    each = Input(dtype, shape, open_axes, plain, plain, rows)
    each.hint = _hint(name, each, [sample for sample in samples if name in sample])
    if rows and dtype.kind in "iu":
        each.largest = max(int(row.max()) for row in rows)
    if each.hint == "lengths" or not rows:
        each.safe = _BY_HINT.get(each.hint, plain)
    elif each.hint == "mask" and all(row.any() for row in rows):
        each.safe = Constant(1)
    return each


def _hint(name: str, each: Input, samples: Sequence[Tensors]) -> str | None:
    """What an input's name, or the samples that have it, suggest that it is."""
    if each.dtype.hasobject or (each.is_one_number and each.is_float):
        return None
    if each.is_one_number:
        pairs = [(sample[name].max(), {n for x in sample.values() for n in x.shape[1:]}) for sample in samples]
        is_shown = bool(pairs) and all(count > 1 and count in lengths for count, lengths in pairs)
        is_named = _LENGTHS_NAME.search(name) and all(count <= max(lengths, default=0) for count, lengths in pairs)
        return "lengths" if is_shown or is_named else None
    if "mask" in name.lower() or (each.sampled and all((row == 1).all() for row in each.sampled)):
        return "mask" if all(len(np.unique(row)) <= 2 for row in each.sampled) else None
    if each.dtype.kind not in "iu" or len(each.shape) != 2:
        return None
    if re.search(r"token_?type|segment", name, re.IGNORECASE):
        return "types"
    return "positions" if re.search(r"position|^pos(_ids)?$", name, re.IGNORECASE) else None


def _guess_until_taken(subject: Subject, recipe: Recipe) -> None:
    safe, refusals = {name: each.safe for name, each in recipe.inputs.items()}, list[str]()

    def is_taken(values: Mapping[str, Values], sizes: _Sizes) -> bool:
        _apply(recipe, {**safe, **values}, sizes)
        if refusals and not recipe.samples and recipe.elements() > MOST_ELEMENTS:
            return False
        if subject.ask(recipe.make(varied=())) is not None:
            return True
        refusals.append(subject.refusal)
        return False

    first = _sizes_of(recipe)
    guesses = _from_samples(recipe) if recipe.samples else _made_up(subject, recipe)
    if any(is_taken(*guess) for guess in islice(guesses, _MOST_GUESSES)):
        return
    if "sizes" not in subject.batch:  # A static batch size need not show in the metadata.
        for rows in [rows for rows in (2, 4, 8, 16) if rows <= subject.most_rows]:
            subject.batch["sizes"] = [rows]
            if is_taken({}, first):
                return
    if recipe.samples:
        raise ProbeError(f"the model refuses the samples. It said: {refusals[0]}")
    raise ProbeError(
        f"made-up inputs will not do, so give samples: real requests, each saved with numpy.savez. "
        f"The model refused {len(refusals)} kinds of them, and said of the first: {refusals[0]}"
    )


def _add_if_taken(subject: Subject, recipe: Recipe, name: str, each: Input) -> None:
    """Adds an optional input if the model takes it beside the others. It may not, as with embeddings beside ids."""
    choices = list(_sizes_like({name: each}, list(_sizes_of(recipe).values())))
    recipe.inputs[name] = each
    both: list[Values] = [each.safe, Constant(0)]
    for values, sizes in product(both, choices[:4]):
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


def _from_samples(recipe: Recipe) -> Iterator[_Guess]:
    """Guesses that start from the samples, with made-up values for the inputs that a sample leaves out."""
    for values, sample in product(_other_values(recipe), recipe.samples[:4]):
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
    changes: list[dict[str, Values]] = [{}, dict.fromkeys(numbers, own_length)]
    changes += [{name: Constant(0)} for name in reversed(integers)]
    changes += [{name: own_length if name in numbers else Constant(5)} for name in integers]
    changes.append(dict.fromkeys(integers, Constant(0)))
    changes.append({name: positive for name, each in free.items() if each.is_float and not each.hint})
    misnamed = {name: each for name, each in recipe.inputs.items() if each.hint}
    changes.append({name: Sampled(each.sampled) if each.sampled else Constant(1) for name, each in misnamed.items()})
    return [values for place, values in enumerate(changes) if values not in changes[:place]]


def _other_sizes(subject: Subject, recipe: Recipe, usual: _Sizes) -> Iterator[_Sizes]:
    """Sizes to try after the usual ones. Numbers that the latest refusal quotes go to the front of the line."""
    apart = _may_differ(recipe, list(usual))
    line = deque(dict.fromkeys(usual, length) for length in COMMON_LENGTHS)
    for place, (size, slots) in enumerate(product(_COMMON_FEATURES, apart)):
        line.insert(2 * place, usual | dict.fromkeys(slots, size))
    line.extend(usual | {slot: 1} for slot in usual)
    tried, quoted = [usual], {USUAL_LENGTH}
    while line:
        for number in reversed(subject.quoted_numbers):
            if number <= LONGEST and number not in quoted | set(tried[-1].values()) and len(quoted) <= _MOST_QUOTED:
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


def find_values(subject: Subject, recipe: Recipe) -> None:
    """Sets each input's varied values, since a trial on constants shows little."""

    def score(name: str, values: Values) -> int:
        """How many outputs hold anything finite, or -1 for a refusal."""
        recipe.inputs[name].varied = values
        answer = subject.ask(recipe.make(varied=[name]))
        return -1 if answer is None else sum(finite_values(output).size > 0 for output in answer.values())

    first = next(iter(recipe.inputs))
    least = max(score(first, recipe.inputs[first].safe), 0)
    ids = [each.largest for each in recipe.inputs.values() if each.sampled and each.dtype.kind in "iu"]
    largest_id = min(max(ids, default=LARGEST_ID), LARGEST_ID)
    for name, each in recipe.inputs.items():
        if choices := _choices(each, list(recipe.ragged_axes(name))):
            scores = [score(name, values) for values in choices]
            each.varied = choices[np.argmax(scores)] if max(scores) >= least else each.safe
            continue
        each.varied = each.safe
        # One number a row may be a count of steps to run, so it stays small.
        for largest in (1,) if each.dtype == bool else (1, 3) if each.is_one_number else (1, 3, 7, 19, LARGEST_ID):
            known = each.varied
            if largest > largest_id or score(name, Constant(largest)) < least:
                each.varied = known
                break
            start = known.start if isinstance(known, Integers) else int(score(name, Constant(0)) < 0)
            each.varied, each.largest = Integers(start, largest + 1), largest


def _choices(each: Input, ragged_axes: list[int]) -> list[Values]:
    """The values to try, the best first. There are none for made-up integers, whose range is searched."""
    if each.sampled:
        return [Sampled(each.sampled, ragged_axes), Sampled(each.sampled)]
    if each.dtype.hasobject:
        return [words]
    if each.is_float:
        return [positive] if each.is_one_number else [noise, positive]
    # Positions and token types index small tables, so no search may go past what their names promise.
    return [each.safe] if each.hint in ("positions", "types") and each.safe == _BY_HINT[each.hint] else []
