"""The keywords of a call in process, validated once for each distinct spelling."""

import pickle
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from padserve.core.cache import BoundedCache

_Parsed = TypeVar("_Parsed")


class Remembered(Generic[_Parsed]):
    def __init__(self, parse: Callable[[dict[str, Any]], _Parsed]) -> None:
        self._parse = parse
        self._known: BoundedCache[bytes, _Parsed] = BoundedCache(256)

    def __call__(self, keywords: dict[str, Any]) -> _Parsed:
        try:
            # Only ever a key. Unlike ==, it tells 1 from True and 0.0 from -0.0, and it takes lists and arrays.
            key = pickle.dumps(keywords)
        except (pickle.PicklingError, TypeError, AttributeError):
            return self._parse(keywords)
        return self._known.get(key) or self._known.remember(key, self._parse(keywords))


def given(keywords: dict[str, Any]) -> dict[str, Any]:
    """In Python, None always means left out."""
    return {name: value for name, value in keywords.items() if value is not None}


def take(keywords: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: keywords.pop(name) for name in names if name in keywords}
