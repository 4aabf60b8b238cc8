"""What names and samples suggest of an input's role. They order the guesses, and settle what a trial leaves open."""

import re
from collections.abc import Sequence

import numpy as np

from padserve.core.dtypes import Array
from padserve.gateway.trials import Tensors
from padserve.probe.recipe import Input

_NAMES = {
    "mask": re.compile(r"mask"),
    "types": re.compile(r"token_?type|segment"),
    "positions": re.compile(r"position|^pos(_ids)?$"),
    "lengths": re.compile(r"^(?!max|min|out).*len(gth)?s?$"),
    "fractions": re.compile(r"len(gth)?s?$|frac"),
}


def is_named_as(kind: str, name: str) -> bool:
    return bool(_NAMES[kind].search(name.lower()))


def possible_roles(each: Input) -> list[str]:
    """By its dtype and shape, and by the values that samples have for it."""
    if each.dtype.hasobject:
        return []
    rows = [row.astype(np.float64) for row in each.sampled]
    is_whole = all((row == row.round()).all() and row.min() >= 0 for row in rows)
    if each.is_one_number:
        allowed = {
            "lengths": each.dtype != bool and is_whole,
            "fractions": each.is_float and all(0 < row.item() <= 1 for row in rows),
        }
    else:
        allowed = {
            "mask": all(len(np.unique(row)) <= 2 and np.isin(row, (0, 1)).any() for row in rows),
            "positions": len(each.shape) == 2 and each.dtype.kind in "iu" and all(map(_counts, rows)),
        }
    return [kind for kind, is_allowed in allowed.items() if is_allowed]


def hint_of(name: str, each: Input, samples: Sequence[Tensors]) -> str | None:
    possible = possible_roles(each)
    shown = [kind for kind in possible if each.sampled and _is_shown(kind, name, samples)]
    named = [kind for kind in possible if is_named_as(kind, name)]
    if named == ["lengths", "fractions"]:
        named = ["fractions"]
    if "mask" in named and not all(row.any() for row in each.sampled):
        named.remove("mask")
    return next(iter(shown + named), None)


def _is_shown(kind: str, name: str, samples: Sequence[Tensors]) -> bool:
    """Whether the samples have just what the gateway would make."""
    own = [(sample[name], sample) for sample in samples if name in sample]
    if kind == "positions":
        return any(array.max() > 1 for array, _ in own)
    if kind == "lengths":
        return all(array.max() > 1 and array.max() in _lengths_in(sample) for array, sample in own)
    return all((array == 1).all() for array, _ in own)


def _lengths_in(sample: Tensors) -> set[int]:
    return {size for array in sample.values() for size in array.shape[1:]}


def _counts(row: Array) -> bool:
    """Its padding may hold anything below 2."""
    above = row[row > 1]
    return bool((row == 0).any()) and np.array_equal(above, np.arange(2, 2 + len(above)))
