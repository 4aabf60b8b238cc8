"""A tensor's `data`, left where it lies in a body until its descriptor has been checked."""

import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from padserve._native import read_lists
from padserve.core.descriptor import Descriptor
from padserve.core.dtypes import Array, DType
from padserve.core.memory import Memory
from padserve.core.numbers import store_numbers
from padserve.errors import InvalidRequest, TooLarge

MAX_LIST_ELEMENTS = 4_000_000
MAX_STRINGS = 65_536
MAX_TENSORS = 4096
_STRING_LENGTH_BYTES = 4
PIECE_ELEMENTS = 1 << 15
"""Lists are converted this many at a time: that bounds the Python objects alive, and lets other threads run."""

PLACEHOLDER = secrets.token_hex(12)
"""Stands for `data` while the rest of a document is parsed or written. No sender can guess it."""

Part = bytes | bytearray | memoryview


def slices(parts: Sequence[Part], size: int) -> Iterator[Part]:
    for part in parts:
        for start in range(0, len(part), size):
            yield memoryview(part)[start : start + size]


class Payload(ABC):
    shape: tuple[int, ...] | None = None
    """What the data says of its own shape."""
    is_list = False
    is_in_place = False
    """Whether `load` costs no time and no memory."""
    held_bytes = 0
    """The memory that the data takes already, outside the body."""
    field = "data"
    """Where the data stands in the request, which a refusal names."""

    def layout(self, dtype: DType) -> tuple[int, ...] | None:
        """`shape`, counted in elements of this type."""
        return self.shape

    @abstractmethod
    def count(self, dtype: DType) -> int: ...

    @abstractmethod
    def load(self, tensor: Descriptor) -> Memory: ...

    def strings(self) -> list[bytes]:
        """The elements of a tensor of byte strings, in C order."""
        raise not_strings(self.field)


class ArrayPayload(Payload):
    """Data that has been decoded already, such as a file's pixels."""

    is_in_place = True

    def __init__(self, array: Array) -> None:
        self._array, self.held_bytes = array, array.nbytes

    def count(self, dtype: DType) -> int:
        return self._array.size

    def load(self, tensor: Descriptor) -> Memory:
        return self._array


class BytesPayload(Payload):
    is_in_place = True

    def __init__(self, view: memoryview, offset: int = 0) -> None:
        self.view = view
        self.offset = offset
        """Where the bytes begin in the request's body."""

    def count(self, dtype: DType) -> int:
        count, rest = divmod(len(self.view), dtype.numpy.itemsize)
        if rest:
            raise InvalidRequest(
                f"data has {len(self.view)} bytes, not a whole number of {dtype.numpy.itemsize}-byte elements", "data"
            )
        return count

    def load(self, tensor: Descriptor) -> Memory:
        return self.view

    def strings(self) -> list[bytes]:
        """Each string follows its length, as Open Inference lays them out."""
        strings: list[bytes] = []
        view, end = self.view, 0
        while end < len(view):
            check_string_count(len(strings) + 1, self.field)
            start = end + _STRING_LENGTH_BYTES
            end = start + int.from_bytes(view[end:start], "little")
            if end > len(view):
                raise InvalidRequest(
                    f"{self.field} ends within string {len(strings)}; each must follow its length in 4 bytes",
                    self.field,
                )
            strings.append(view[start:end].tobytes())
        return strings


class StringsPayload(Payload):
    """Byte strings that have been decoded already, or that lie in the body."""

    def __init__(self, strings: Sequence[bytes | memoryview]) -> None:
        self._strings = strings

    def count(self, dtype: DType) -> int:
        raise InvalidRequest(f"data holds byte strings, and not {dtype.name}", "data")

    def load(self, tensor: Descriptor) -> Memory:
        raise InvalidRequest(f"data holds byte strings, and not {tensor.dtype}", "data")

    def strings(self) -> list[bytes]:
        return list(map(bytes, self._strings))


def join_strings(strings: Iterable[bytes]) -> bytes:
    """What `BytesPayload.strings` reads."""
    return b"".join([part for each in strings for part in (len(each).to_bytes(_STRING_LENGTH_BYTES, "little"), each)])


def joined_length(strings: Iterable[bytes]) -> int:
    return sum(_STRING_LENGTH_BYTES + len(each) for each in strings)


class ListPayload(Payload):
    is_list = True
    shape: tuple[int, ...]

    @abstractmethod
    def pieces(self, dtype: DType) -> Iterator[list[Any]]:
        """The numbers in C order, a few thousand at a time, to be stored as `dtype`."""

    def count(self, dtype: DType) -> int:
        return math.prod(self.shape) // (1 + dtype.is_complex)

    def layout(self, dtype: DType) -> tuple[int, ...]:
        if not dtype.is_complex or 0 in self.shape:
            return self.shape
        if self.shape[-1] != 2:
            raise InvalidRequest(f"in a list, each {dtype.name} must be a pair of [real, imaginary]", "data")
        return self.shape[:-1]

    def load(self, tensor: Descriptor) -> Memory:
        part = tensor.element.part
        array, done = np.empty(tensor.nbytes // part.numpy.itemsize, part.numpy), 0
        for values in self.pieces(part):
            if done + len(values) > array.size:
                raise ragged(self.field)
            plain = read_lists((values,), part.numpy)  # It is quick, but leaves NaN, text and misfits to the other.
            stored = plain[0] if plain and plain[0].ndim == 1 else store_numbers(values, part, self.field, done)
            array[done : done + len(values)] = stored
            done += len(values)
        if done < array.size:
            raise ragged(self.field)
        return array


def ragged(field: str) -> InvalidRequest:
    return InvalidRequest(f"{field} must be a list of numbers, or lists of equal length nested at most 8 deep", field)


def loading_bytes(body_bytes: int) -> int:
    """The most that the tensors of a body this long can take once they are loaded, outside the body itself."""
    return 2 * body_bytes + 8 * min(body_bytes, MAX_LIST_ELEMENTS)


def not_strings(field: str) -> InvalidRequest:
    return InvalidRequest(f"{field} must be a list of byte strings", field)


def check_string_count(count: int, field: str) -> None:
    if count > MAX_STRINGS:
        raise TooLarge(f"{field} has more byte strings than the limit of {MAX_STRINGS}", field)


def check_list_length(count: int, field: str | None = None) -> None:
    if count > MAX_LIST_ELEMENTS:
        raise TooLarge(
            f"a list of {count} or more elements is past the limit of {MAX_LIST_ELEMENTS}; send data as bytes", field
        )


class Strings(NamedTuple):
    """A tensor of byte strings, to be written."""

    values: list[bytes]
    as_text: bool = False
    """Whether JSON holds them as UTF-8 text, and not as base64."""


class Content(NamedTuple):
    """A tensor's bytes, and how to write them."""

    view: memoryview
    dtype: DType
    as_list: bool

    def pieces(self) -> Iterator[Array]:
        """The elements, a few thousand at a time. A complex number is a row of its two parts."""
        array = np.frombuffer(self.view, self.dtype.part.numpy)
        if self.dtype.is_complex:
            array = array.reshape(-1, 2)
        for start in range(0, len(array), PIECE_ELEMENTS):
            yield array[start : start + PIECE_ELEMENTS]
