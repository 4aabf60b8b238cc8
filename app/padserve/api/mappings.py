"""A batch of mappings, such as a tokenizer gives, as one collate for each key."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from padserve.api.arrays import adapter_of
from padserve.api.arrays.base import AdapterOf
from padserve.core.fit import Fit
from padserve.core.quantization import Quantization
from padserve.errors import InvalidRequest

_T = TypeVar("_T")
_OWN_KEYS = {"fit": Fit.model_fields.keys(), "quantization": Quantization.model_fields.keys()}
_FOR_NUMBERS = ("dtype", "backend", "threads")
"""Numbers have no border, so the other keywords pass over them."""


class MappingBatch:
    """`collate_each` hands out the values and the keywords of each key, and `join` makes one dict of the results."""

    def __init__(self, items: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        shared = dict(keywords)
        self._returns_paddings = shared.pop("return_paddings", False)
        self._columns = _columns(items)
        self._masks = self._read_masks(shared.pop("mask", False))
        if "out" in shared:
            raise InvalidRequest("out is for one batch, but mappings give one for each key", "out")
        by_key = {name: shared.pop(name) for name in list(shared) if self._is_by_key(name, shared[name])}
        fields = {
            key: shared | {name: values[key] for name, values in by_key.items() if key in values}
            for key, column in self._columns.items()
            if not any(map(_is_text, column))
        }
        for key, name in self._masks.items():
            if key not in fields:
                raise InvalidRequest(f"mask names the key {key!r}, which holds text", "mask")
            if name in fields:  # The items' own mask may have holes, so it is kept, and goes wherever its key goes.
                placed = {keyword: fields[key].get(keyword) for keyword in ("fit", "backend", "threads")}
                fields[name] = placed | {"axes": list(range(np.ndim(self._columns[name][0])))}
        self._fields = fields

    def collate_each(self, collate: Callable[[Sequence[Any], dict[str, Any]], _T]) -> list[_T]:
        results = []
        for key, fields in self._fields.items():
            try:
                results.append(collate(self._columns[key], self._keywords_for(key, fields)))
            except InvalidRequest as error:
                raise InvalidRequest(f"for the key {key!r}, {error.message}", error.field) from None
        return results

    def join(self, results: Sequence[Any], adapter_of: AdapterOf = adapter_of) -> Any:
        batch, paddings, made = dict(self._columns), {}, {}
        for key, result in zip(self._fields, results, strict=True):
            batch[key], *rest = result if isinstance(result, tuple) else [result]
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
            batch[name] = adapter.as_int64(adapter.read(chosen, None, "mask"))
        return (batch, paddings) if self._returns_paddings else batch

    def _keywords_for(self, key: Any, fields: dict[str, Any]) -> dict[str, Any]:
        if all(
            isinstance(value, int | float | complex) or getattr(value, "ndim", 1) == 0 for value in self._columns[key]
        ):
            fields = {name: value for name, value in fields.items() if name in _FOR_NUMBERS}
        return fields | {"mask": key in self._masks and "int64", "return_paddings": self._returns_paddings}

    def _read_masks(self, mask: Any) -> Mapping[Any, str]:
        if mask is False:
            return {}
        if not isinstance(mask, Mapping) or not all(isinstance(name, str) for name in mask.values()):
            raise InvalidRequest('for mappings, mask must name its keys, as {"input_ids": "attention_mask"}', "mask")
        self._check_keys("mask", mask)
        if len({*mask.values(), *mask}) < 2 * len(mask):
            raise InvalidRequest(f"each mask needs a name of its own, not {list(mask.values())}", "mask")
        return mask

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
                raise InvalidRequest(f"{name} names the key {key!r}, but the items have {list(self._columns)}", name)


def _columns(items: Sequence[Any]) -> dict[Any, list[Any]]:
    keys = items[0].keys()
    for index, item in enumerate(items):
        if not isinstance(item, Mapping) or item.keys() != keys:
            found = f"has the keys {list(item)}" if isinstance(item, Mapping) else f"is a {type(item).__name__}"
            raise InvalidRequest(f"item {index} of tensors {found}, but item 0 has {list(keys)}", f"tensors.{index}")
    return {key: [item[key] for item in items] for key in keys}


def _is_text(value: Any) -> bool:
    """A list of words counts too."""
    if isinstance(value, list | tuple):
        return bool(value) and _is_text(value[0])
    return isinstance(value, str | bytes) or (isinstance(value, np.ndarray) and value.dtype.kind in "UST")
