"""The one kind of cache for validated requests and plans."""

from collections.abc import Hashable
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_MOST_SIGHTINGS = 2048
MOST_CACHED_BYTES = 8 << 20


class BoundedCache(dict[_Key, _Value]):
    """A dict that starts afresh when full. A hit costs no more than `dict.get`, and needs no lock."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.nbytes = capacity, 0

    def remember(self, key: _Key, value: _Value, nbytes: int = 0) -> _Value:
        """`nbytes` is about what the entry keeps alive, for one whose size a request decides."""
        if nbytes > MOST_CACHED_BYTES:
            return value
        if len(self) >= self.capacity or self.nbytes + nbytes > MOST_CACHED_BYTES:
            self.clear()
            self.nbytes = 0
        self[key] = value
        self.nbytes += nbytes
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
