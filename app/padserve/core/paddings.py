"""The `paddings` that calls return."""

from collections.abc import Iterable, Sequence
from typing import Any


class Paddings(list[list[int]]):
    """`[before, after]` for each axis. It also remembers the padded lengths, so `unpad` can refuse the wrong axes."""

    lengths: Sequence[int] = ()
    """The padded length of each pair's axis."""
    is_of_canvas = False
    """A placement's pairs speak of a canvas, whose shape must match even on an axis that has no border."""

    @classmethod
    def of(cls, pairs: Iterable[list[int]], lengths: Sequence[int], is_of_canvas: bool = False) -> "Paddings":
        paddings = cls(pairs)
        paddings.lengths = lengths
        paddings.is_of_canvas = is_of_canvas
        return paddings

    @classmethod
    def for_items(cls, items: Iterable[list[list[int]]], batch_shape: Sequence[int]) -> list["Paddings"]:
        each_item, lengths = list(map(cls, items)), batch_shape[1:]
        for paddings in each_item:
            paddings.lengths = lengths
        return each_item

    def copy(self) -> "Paddings":
        return self.of(self, self.lengths, self.is_of_canvas)

    def __getitem__(self, index: Any) -> Any:
        """A slice, such as `paddings[-2:]`, remembers too."""
        if isinstance(index, slice):
            return self.of(super().__getitem__(index), self.lengths[index], self.is_of_canvas)
        return super().__getitem__(index)
