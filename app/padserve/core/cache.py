"""The one kind of cache for validated requests and plans."""

from collections.abc import Hashable
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_MOST_SIGHTINGS = 2048


class BoundedCache(dict[_Key, _Value]):
    """A dict that starts afresh when full. A hit costs no more than `dict.get`, and needs no lock."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def remember(self, key: _Key, value: _Value) -> _Value:
        if len(self) >= self.capacity:
            self.clear()
        self[key] = value
        return value


class Sightings(set[int]):
    """For a cache that keeps a key from its second time on, so that those which never repeat cost it nothing."""

    def is_repeat(self, key: Hashable) -> bool:
        """It may also say so of a key with another's hash, or not say so after thousands of others."""
        if (digest := hash(key)) in self:
            return True
        if len(self) >= _MOST_SIGHTINGS:
            self.clear()
        self.add(digest)
        return False
