"""A batch of samples, which are mappings or tuples, as one collate for each key. A tuple's keys are its places."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, filterfalse
from numbers import Number
from typing import Any, TypeVar

import numpy as np

from padserve._native import holds_only_numbers
from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import AdapterOf
from padserve.api.arrays.reading import is_array, is_empty_list
from padserve.api.keywords import given, take
from padserve.core.batch import Collation
from padserve.core.dtypes import find_dtype
from padserve.core.fit import Fit
from padserve.core.layer import VALUE_FIELDS
from padserve.core.quantization import Quantization
from padserve.core.schema import is_list
from padserve.errors import InvalidRequest

_T = TypeVar("_T")
_Fields = dict[str, Any]
_OWN_KEYS = {"fit": Fit.model_fields.keys(), "quantization": Quantization.model_fields.keys()}
_NUMBERS = (int, float, complex)


def are_samples(items: tuple[Any, ...] | list[Any], tuples: bool | None) -> bool:
    if not items:
        return False
    if tuples or (hasattr(items[0], "keys") and isinstance(items[0], Mapping)):  # The last test is the slowest.
        return True
    if tuples is not None or not isinstance(items[0], tuple):
        return False
    # Among Python's own numbers, the first tuple that is not empty shows whether they lie in lists.
    telling = [next(filter(None, items), ())] if holds_only_numbers(items) else items
    return not all(map(_is_number_type, _types_in(telling)))


class SampleBatch:
    """`collate_each` hands out the values and the keywords of each key, and `join` makes one sample of the results.

    A key's values, one from each item, are its column. A column is padded, or is a batch of nested samples, or is
    concatenated, or stays a list.
    """

    def __init__(self, items: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        shared = given(keywords)
        self._returns_paddings = shared.pop("return_paddings", False)
        tuples = shared.pop("tuples", None)
        self._inner_tuples = None if tuples else tuples
        """`tuples=True` speaks only of the items themselves, and `tuples=False` of every tuple."""
        self._first, self._are_tuples = items[0], not isinstance(items[0], Mapping)
        self._noun = "place" if self._are_tuples else "key"
        self._columns = _columns_by_place(items) if self._are_tuples else _columns_by_key(items)
        if "out" in shared:
            raise InvalidRequest(f"out is for one batch, but these items give one for each {self._noun}", "out")
        masks, concat = self._read_masks(shared.pop("mask", False)), self._read_concat(shared.pop("concat", ()))
        by_key = {name: given(shared.pop(name)) for name in list(shared) if self._is_by_key(name, shared[name])}

        self._padded: dict[Any, _Fields] = {}
        self._nested: dict[Any, SampleBatch] = {}
        self._concatenated: dict[Any, Any] = {}
        """Each key that is concatenated, with the dtype that the call gives it, or None."""
        own = {key: {name: values[key] for name, values in by_key.items() if key in values} for key in self._columns}
        for key, column in self._columns.items():
            fields = shared | own[key]
            if concat.get(key) is True:
                self._check_concatenated(key, own[key].keys() | ({"mask"} if key in masks else set()))
                self._concatenated[key] = fields.get("dtype")
            elif self._holds_samples(column):
                fields |= {"mask": masks.pop(key, None), "concat": concat.get(key), "tuples": self._inner_tuples}
                with self._naming(key):
                    self._nested[key] = SampleBatch(column, fields | {"return_paddings": self._returns_paddings})
            elif key in concat:
                raise InvalidRequest(f"concat looks into the {self._noun} {key!r}, which holds no samples", "concat")
            elif holds_only_numbers(column) or all(map(_is_numeric, column)):
                if _are_scalars(column):  # They have no border, so most keywords pass over them.
                    fields = take(fields, "dtype", "backend", "threads")
                self._padded[key] = fields | {"mask": key in masks and "int64"}

        self._masks = self._name_masks(masks)
        for key, name in self._masks.items():
            if name in self._columns:
                self._place_own_mask(key, name, own[name])
        self._refuse_one_value_for_all(shared)
        if "fit" in by_key:
            self._refuse_misaligned_keys()

    def _place_own_mask(self, key: Any, name: Any, own: _Fields) -> None:
        """The items' own mask may have holes, so it is kept, and goes wherever its key goes."""
        if name not in self._padded:
            raise InvalidRequest(f"mask names the {self._noun} {name!r}, which holds no arrays to pad", "mask")
        placed = {keyword: self._padded[key].get(keyword) for keyword in ("fit", "backend", "threads")}
        if own.get("fit") and own["fit"] != placed["fit"]:
            raise InvalidRequest(
                f"{name!r} is the mask of {key!r} and follows its fit, so give the fit for that", "fit"
            )
        axes, rank = self._axes_of(key), _rank_of(self._columns[name])
        # A mask has those axes in ascending order, and the fit's lengths are in the order that they were given.
        own_axes = [sorted(axes).index(axis) for axis in axes] if len(axes) == rank else list(range(rank))
        self._padded[name] = placed | {"axes": own_axes} | take(own, "dtype", *VALUE_FIELDS)

    def _axes_of(self, key: Any) -> Sequence[int]:
        rank, given_axes = _rank_of(self._columns[key]), take(self._padded[key].copy(), "axes")
        with self._naming(key):
            return Collation.parse(given_axes).chosen_axes(rank) if given_axes else range(rank)

    def collate_each(self, collate: Callable[[Sequence[Any], _Fields], _T]) -> list[_T]:
        results = []
        for key, fields in self._padded.items():
            with self._naming(key):
                results.append(collate(self._columns[key], fields | {"return_paddings": self._returns_paddings}))
        for key, nested in self._nested.items():
            with self._naming(key):
                results += nested.collate_each(collate)
        return results

    def join(self, results: Iterable[Any], adapter_of: AdapterOf = adapter_of) -> Any:
        remaining = iter(results)
        batch, paddings, made = dict(self._columns), {}, {}
        for key in [*self._padded, *self._nested]:
            result = self._nested[key].join(remaining, adapter_of) if key in self._nested else next(remaining)
            batch[key], *rest = result if key in self._masks or self._returns_paddings else [result]
            if key in self._masks:
                made[key] = rest[0]
            if self._returns_paddings:
                paddings[key] = rest[-1]
        for key, dtype in self._concatenated.items():
            with self._naming(key):
                batch[key] = _concatenate(self._columns[key], dtype, adapter_of)
        for key, name in self._masks.items():
            if name in self._columns:
                batch[name] = self._read_own_mask(key, batch[name], made[key].shape, adapter_of)
            else:
                batch[name] = made[key]
        if not self._are_tuples:
            return (batch, paddings) if self._returns_paddings else batch
        places = tuple(batch[place] for place in range(len(batch)))
        if hasattr(self._first, "_make") and len(places) == len(self._first):  # A named tuple keeps its type.
            places = self._first._make(places)
        return (places, tuple(map(paddings.get, self._columns))) if self._returns_paddings else places

    def _read_own_mask(self, key: Any, mask: Any, shape: tuple[int, ...], adapter_of: AdapterOf) -> Any:
        """Checks the items' own mask against its key. It becomes int64, unless it holds floats or has a `dtype`."""
        name = self._masks[key]
        if mask.shape != shape:
            raise InvalidRequest(
                f"the items' own {name!r} gives shape {list(mask.shape)}, but the mask that was asked "
                f"for under that name has {list(shape)}",
                "mask",
            )
        axes, is_flat = sorted(self._axes_of(key)), _rank_of(self._columns[key]) == 1
        for index, (own, value) in enumerate(zip(self._columns[name], self._columns[key], strict=True)):
            if is_flat or is_empty_list(value) or is_empty_list(own):
                is_as_long = len(own) == len(value)  # NumPy would read a whole list to tell its shape.
            else:
                is_as_long = list(np.shape(own)) == [np.shape(value)[axis] for axis in axes]
            if not is_as_long:
                raise InvalidRequest(
                    f"item {index}'s own {name!r} has shape {list(np.shape(own))}, but is the mask of {key!r}, "
                    f"which has shape {list(np.shape(value))}",
                    "mask",
                )
        adapter = adapter_of(mask)
        mask = adapter.read(mask, None, "mask")
        is_float = find_dtype(mask.dtype).is_float and not all(map(is_empty_list, self._columns[name]))
        return mask if is_float or "dtype" in self._padded[name] else adapter.convert(mask, "int64")

    @contextmanager
    def _naming(self, key: Any) -> Iterator[None]:
        try:
            yield
        except InvalidRequest as error:
            raise InvalidRequest(f"for the {self._noun} {key!r}, {error.message}", error.field) from None

    def _holds_samples(self, column: list[Any]) -> bool:
        """Samples may lie within samples. A tuple of numbers there is an array, and one of text stays as it is."""
        first = column[0]
        if isinstance(first, Mapping):
            return all(isinstance(value, Mapping) and value.keys() == first.keys() for value in column)
        if not isinstance(first, tuple) or not all(isinstance(value, tuple) for value in column):
            return False
        is_text = all(issubclass(kind, str | bytes) for kind in _types_in(column))
        return not is_text and are_samples(column, self._inner_tuples)

    def _arrays(self) -> Iterator[tuple[Any, _Fields]]:
        """Each array that gets a border, in nested samples too: the key that it lies under, and its keywords.

        Masks follow their own keys. A column of empty lists may be one of text, so it does not count either.
        """
        for key, fields in self._padded.items():
            column = self._columns[key]
            if key not in self._masks.values() and not _are_scalars(column) and not all(map(is_empty_list, column)):
                yield key, fields
        for key, nested in self._nested.items():
            for _, fields in nested._arrays():
                yield key, fields

    def _refuse_one_value_for_all(self, shared: _Fields) -> None:
        for name in VALUE_FIELDS:
            if name in shared and not _is_zero(shared[name]) and len(keys := [key for key, _ in self._arrays()]) > 1:
                raise InvalidRequest(
                    f"one {name} would fill every array of these samples, masks and labels too: those of the "
                    f"{self._noun}s {list(dict.fromkeys(keys))}. Give it by {self._noun}, "
                    f"as {name}={{{keys[0]!r}: {shared[name]!r}}}",
                    name,
                )

    def _refuse_misaligned_keys(self) -> None:
        arrays = list(self._arrays())
        moved = [key for key, fields in arrays if _moves_content(fields.get("fit"))]
        unnamed = [key for key, fields in arrays if "fit" not in fields]
        if moved and unnamed:
            raise InvalidRequest(
                f"fit moves the content of the {self._noun} {moved[0]!r} from the start, but leaves out "
                f"{unnamed[0]!r}, so the two would not line up. Give one fit for all, or name every {self._noun} that "
                f"holds arrays, with {{{unnamed[0]!r}: {{}}}} for one that stays at the start",
                "fit",
            )

    def _read_concat(self, concat: Any) -> dict[Any, Any]:
        """`concat` by key: True for a key that is concatenated, and for a nested sample its own `concat`."""
        if concat is False:
            return {}
        if isinstance(concat, Mapping):
            named = dict(concat)
        else:
            keys = [concat] if isinstance(concat, str) or not isinstance(concat, Iterable) else list(concat)
            if any(isinstance(key, bool) or not isinstance(key, Hashable) for key in keys):
                raise InvalidRequest('concat names keys or places, as ["pixel_values"] or [0]', "concat")
            named = dict.fromkeys(keys, True)
        self._check_keys("concat", named)
        return {key: inner for key, inner in named.items() if inner is not None and inner is not False}

    def _check_concatenated(self, key: Any, keywords: set[str]) -> None:
        named = f"concat names the {self._noun} {key!r}"
        if unused := sorted(keywords - {"dtype"}):
            raise InvalidRequest(f"{named}, which is then not padded, so {unused[0]} cannot name it too", unused[0])
        if not all(map(_is_numeric, self._columns[key])):
            raise InvalidRequest(
                f"{named}, which holds text or objects; an item with nothing to add gives []", "concat"
            )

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
            if key not in self._padded:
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
            cause = (
                f"has {len(item)} places, but item 0 has {len(items[0])}; "
                "to read each tuple as one array, make it a list or pass tuples=False"
            )
        else:
            continue
        raise InvalidRequest(f"item {index} of tensors {cause}", f"tensors.{index}")
    return dict(enumerate(map(list, zip(*items, strict=True))))


def _concatenate(column: Sequence[Any], dtype: Any, adapter_of: AdapterOf) -> Any:
    adapter = adapter_of(next(filterfalse(is_empty_list, column), None))
    items, shapes = adapter.read_items(tuple(column), dtype)
    if not shapes.longest:
        raise InvalidRequest("concat needs an axis 0 to join along; numbers are stacked without it", "concat")
    for index, item in enumerate(items):
        if item.shape[1:] != items[0].shape[1:]:
            raise InvalidRequest(
                f"concat pads nothing, so every axis but the first must agree: "
                f"tensor 0 has shape {list(items[0].shape)} and tensor {index} has {list(item.shape)}",
                f"tensors.{index}.shape",
            )
    return adapter.concatenate(items)


def _types_in(items: Sequence[Any]) -> set[type]:
    """The types of the entries of those items that are tuples."""
    return set(map(type, chain.from_iterable(item for item in items if isinstance(item, tuple))))


def _is_number_type(kind: type) -> bool:
    is_numpy_number = issubclass(kind, np.generic) and not issubclass(kind, np.flexible | np.datetime64)
    return is_numpy_number or issubclass(kind, Number)


def _are_scalars(column: Sequence[Any]) -> bool:
    return all(isinstance(value, _NUMBERS) or getattr(value, "ndim", 1) == 0 for value in column)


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


def _is_zero(value: Any) -> bool:
    return all(map(_is_zero, value)) if is_list(value) else bool(value == 0)


def _rank_of(column: Sequence[Any]) -> int:
    return np.ndim(next(filterfalse(is_empty_list, column), []))


def _moves_content(fit: Any) -> bool:
    """Whether a fit aligns or crops away from the start. It is validated only later, when its key is collated."""
    given_sides = [
        fit.get(name) if isinstance(fit, Mapping) else getattr(fit, name, None) for name in ("align", "crop")
    ]
    align, crop = (str(side or "start").strip().lower() for side in given_sides)
    return align != "start" or crop not in ("start", "true")
