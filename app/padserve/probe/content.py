"""Finds, for each input, the most varied values that the model takes. A trial on constants proves little."""

from bisect import bisect_left

import numpy as np

from padserve.core.dtypes import find_dtype
from padserve.probe.recipe import Input, Recipe
from padserve.probe.subject import Subject
from padserve.probe.values import Constant, Integers, Sampled, Values, finite_values, noise, positive, words

_VOCABULARIES = (2, 4, 8, 20, 100, 1000, 20_000)
_LARGEST_VOCABULARY = 1 << 19
_LABELS = (2, 4)
"""One number a row may be a count of steps to run, so it stays small."""


def find_content(subject: Subject, recipe: Recipe) -> None:
    """Sets each input's varied values."""

    def score(name: str, values: Values) -> int:
        """How many outputs hold anything finite, or -1 for a refusal."""
        recipe.inputs[name].varied = values
        answer = subject.ask(recipe.make(varied=[name]))
        return -1 if answer is None else sum(finite_values(output).size > 0 for output in answer.values())

    first = next(iter(recipe.inputs))
    least = max(score(first, recipe.inputs[first].safe), 0)
    for name, each in recipe.inputs.items():
        choices = _choices(each)
        if choices:
            scores = [score(name, values) for values in choices]
            each.varied = choices[np.argmax(scores)] if max(scores) >= least else each.safe
            continue
        sizes = _sizes(each)
        count = bisect_left(sizes, True, key=lambda size: score(name, Constant(size - 1)) < least)
        stop = sizes[count - 1] if count else 0
        starts = [-stop, 0] if each.dtype == np.int16 else [0]  # That dtype is likelier to hold sound than ids.
        start = next((start for start in starts if score(name, Constant(start)) >= 0), 1)
        each.varied = Integers(start, stop) if count else each.safe


def find_last_id(subject: Subject, recipe: Recipe, name: str) -> int | None:
    """Of an input's vocabulary, if it has one."""
    request, dtype = recipe.make(varied=()), recipe.inputs[name].dtype

    def is_refused(value: int) -> bool:
        return subject.ask(request | {name: np.full(request[name].shape, value, dtype)}) is None

    ids = range(_LABELS[-1], min(_LARGEST_VOCABULARY, find_dtype(dtype).bounds[1]))
    return ids.start + bisect_left(ids, True, key=is_refused) - 1 if ids and is_refused(ids[-1]) else None


def _choices(each: Input) -> list[Values]:
    """The best first. None for integers, whose range is searched."""
    if each.sampled and (each.dtype.hasobject or len(np.unique(np.concatenate(each.sampled, axis=None))) > 1):
        axes = each.open_axes or range(1, len(each.shape))
        return [Sampled(each.sampled, [] if each.is_one_number else axes), Sampled(each.sampled)]
    if each.dtype.hasobject:
        return [words]
    if each.is_float:
        return [positive] if each.is_one_number else [noise, positive]
    return []


def _sizes(each: Input) -> list[int]:
    most = find_dtype(each.dtype).bounds[1] + 1
    return sorted({min(size, most) for size in (_LABELS if each.is_one_number else _VOCABULARIES)})
