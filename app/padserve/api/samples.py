"""A batch of samples, which are mappings or tuples, as one collate for each key. A tuple's keys are its places."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from padserve._native import holds_only_numbers
from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import AdapterOf
from padserve.api.arrays.reading import holds_arrays, is_array
from padserve.core.fit import Fit
from padserve.core.quantization import Quantization
from padserve.errors import InvalidRequest

_T = TypeVar("_T")
_OWN_KEYS = {"fit": Fit.model_fields.keys(), "quantization": Quantization.model_fields.keys()}
_FOR_NUMBERS = ("dtype", "backend", "threads")
"""Numbers have no border, so the other keywords pass over them."""
_NUMBERS = (int, float, complex)


def are_samples(items: Sequence[Any], tuples: Any) -> bool:
    # The last test is the slowest.
    return bool(items) and bool(tuples or (hasattr(items[0], "keys") and isinstance(items[0], Mapping)))


class SampleBatch:
    """`collate_each` hands out the values and the keywords of each key, and `join` makes one sample of the results."""

    def __init__(self, items: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        shared = dict(keywords)
        self._returns_paddings = shared.pop("return_paddings", False)
        self._takes_tuples = shared.pop("tuples", False)
        self._first, self._are_tuples = items[0], not isinstance(items[0], Mapping)
        self._noun = "place" if self._are_tuples else "key"
        self._columns = _columns_by_place(items) if self._are_tuples else _columns_by_key(items)
        masks = self._read_masks(shared.pop("mask", False))
        if "out" in shared:
            raise InvalidRequest(f"out is for one batch, but these items give one for each {self._noun}", "out")
        by_key = {name: shared.pop(name) for name in list(shared) if self._is_by_key(name, shared[name])}
        self._fields: dict[Any, dict[str, Any]] = {}
        """The keywords of each key that does not stay a list."""
        for key, column in self._columns.items():
            fields = shared | {name: values[key] for name, values in by_key.items() if key in values}
            if self._holds_samples(column):
                self._fields[key] = fields | {"tuples": self._takes_tuples, "mask": masks.pop(key, False)}
            elif holds_only_numbers(column) or all(map(_is_numeric, column)):
                self._fields[key] = fields | {"mask": key in masks and "int64"}
        self._masks = self._name_masks(masks)
        for key, name in self._masks.items():
            if name in self._fields:
                # The items' own mask may have holes, so it is kept, and goes wherever its key goes.
                placed = {keyword: self._fields[key].get(keyword) for keyword in ("fit", "backend", "threads")}
                self._fields[name] = placed | {"axes": list(range(np.ndim(self._columns[name][0])))}

    def collate_each(self, collate: Callable[[Sequence[Any], dict[str, Any]], _T]) -> list[_T]:
        results = []
        for key, fields in self._fields.items():
            column = self._columns[key]
            if all(isinstance(value, _NUMBERS) or getattr(value, "ndim", 1) == 0 for value in column):
                fields = {name: value for name, value in fields.items() if name in (*_FOR_NUMBERS, "mask")}
            try:
                results.append(collate(column, fields | {"return_paddings": self._returns_paddings}))
            except InvalidRequest as error:
                raise InvalidRequest(f"for the {self._noun} {key!r}, {error.message}", error.field) from None
        return results

    def join(self, results: Sequence[Any], adapter_of: AdapterOf = adapter_of) -> Any:
        batch, paddings, made = dict(self._columns), {}, {}
        for key, result in zip(self._fields, results, strict=True):
            batch[key], *rest = result if key in self._masks or self._returns_paddings else [result]
            if key in self._masks:
                made[self._masks[key]] = rest[0]
            if self._returns_paddings:
                paddings[key] = rest[-1]
        for name, mask in made.items():
            if name in batch and np.shape(batch[name]) != mask.shape:
                raise InvalidRequest(
                    f"the items' own {name!r} gives shape {list(np.shape(batch[name]))}, but the mask that was asked "
                    f"for under that name has {list(mask.shape)}",
                    "mask",
                )
            chosen = batch.get(name, mask)
            adapter = adapter_of(chosen)
            batch[name] = adapter.convert(adapter.read(chosen, None, "mask"), "int64")
        if not self._are_tuples:
            return (batch, paddings) if self._returns_paddings else batch
        places = tuple(batch[place] for place in range(len(batch)))
        if hasattr(self._first, "_make") and len(places) == len(self._first):  # A named tuple keeps its type.
            places = self._first._make(places)
        return (places, tuple(map(paddings.get, self._columns))) if self._returns_paddings else places

    def _holds_samples(self, column: Sequence[Any]) -> bool:
        """Samples may lie within samples. A tuple of numbers there is an array, as a list is."""
        first = column[0]
        if isinstance(first, Mapping):
            return all(isinstance(value, Mapping) and value.keys() == first.keys() for value in column)
        if self._takes_tuples and holds_arrays(first):
            return all(isinstance(value, tuple) and len(value) == len(first) for value in column)
        return False

    def _read_masks(self, mask: Any) -> dict[Any, Any]:
        if mask is False:
            return {}
        if not isinstance(mask, Mapping):
            raise self._wrong_mask()
        self._check_keys("mask", mask)
        return dict(mask)

    def _name_masks(self, masks: dict[Any, Any]) -> dict[Any, Any]:
        """Where each key's mask goes. A tuple has no names, so a mask that is not given a place takes the next."""
        names, next_place = {}, len(self._columns)
        for key, name in masks.items():
            if key not in self._fields:
                raise InvalidRequest(f"mask names the {self._noun} {key!r}, which holds text or objects", "mask")
            if self._are_tuples:
                name = next_place if name is True or isinstance(name, str) else name
                next_place += name == next_place
            if not (type(name) is int and 0 <= name < next_place if self._are_tuples else isinstance(name, str)):
                raise self._wrong_mask()
            names[key] = name
        if len({*names.values(), *names}) < 2 * len(names):
            raise InvalidRequest(f"each mask needs a name of its own, not {list(names.values())}", "mask")
        return names

    def _wrong_mask(self) -> InvalidRequest:
        if self._are_tuples:
            return InvalidRequest("for tuples, mask must name its places, as {0: True} or {0: PLACE}", "mask")
        return InvalidRequest('for mappings, mask must name its keys, as {"input_ids": "attention_mask"}', "mask")

    def _is_by_key(self, name: str, value: Any) -> bool:
        if not isinstance(value, Mapping):
            return False
        if name in _OWN_KEYS:
            holds_mappings = any(isinstance(entry, Mapping | Fit | Quantization) for entry in value.values())
            if not holds_mappings and (value.keys() <= _OWN_KEYS[name] or not value.keys() & self._columns):
                return False
        self._check_keys(name, value)
        return True

    def _check_keys(self, name: str, value: Mapping[Any, Any]) -> None:
        for key in value:
            if key not in self._columns:
                raise InvalidRequest(
                    f"{name} names the {self._noun} {key!r}, but the items have {list(self._columns)}", name
                )


def _columns_by_key(items: Sequence[Any]) -> dict[Any, list[Any]]:
    keys = items[0].keys()
    for index, item in enumerate(items):
        if not isinstance(item, Mapping) or item.keys() != keys:
            found = f"has the keys {list(item)}" if isinstance(item, Mapping) else f"is a {type(item).__name__}"
            raise InvalidRequest(f"item {index} of tensors {found}, but item 0 has {list(keys)}", f"tensors.{index}")
    return {key: [item[key] for item in items] for key in keys}


def _columns_by_place(items: Sequence[Any]) -> dict[Any, list[Any]]:
    for index, item in enumerate(items):
        if not isinstance(item, tuple | list):
            cause = f"is a {type(item).__name__}, but tuples=True takes tuples"
        elif len(item) != len(items[0]):
            cause = f"has {len(item)} places, but item 0 has {len(items[0])}"
        else:
            continue
        raise InvalidRequest(f"item {index} of tensors {cause}", f"tensors.{index}")
    return dict(enumerate(map(list, zip(*items, strict=True))))


def _is_numeric(value: Any) -> bool:
    """Whether it is a number or an array of numbers, however that is held."""
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    if isinstance(value, str | bytes | Mapping):
        return False
    if not isinstance(value, _NUMBERS) and not is_array(value):
        try:
            value = np.asarray(value)
        except (ValueError, TypeError):
            return False
    kind = getattr(getattr(value, "dtype", None), "kind", "f")  # Python's numbers and torch's tensors have none.
    return kind not in "USTOMm"  # Text, objects and times.
