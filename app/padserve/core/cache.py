"""The one kind of cache for validated requests and plans."""

from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class BoundedCache(dict[_Key, _Value]):
    """A dict that starts afresh when full. A hit costs no more than `dict.get`, and needs no lock."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def remember(self, key: _Key, value: _Value) -> _Value:
        if len(self) >= self.capacity:
            self.clear()
        self[key] = value
        return value
