"""Finds the tensors' data in a body with msgspec, which passes over it without making any object of it."""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from types import ModuleType

import numpy as np
from msgspec import Raw, Struct, ValidationError

from padserve.errors import TooLarge
from padserve.formats.payloads import MAX_TENSORS

_found: ContextVar[list[Raw]] = ContextVar("found")


class _Tensor(Struct):
    data: Raw = Raw()

    def __post_init__(self) -> None:
        """msgspec checks a JSON list's length only once it has built the list, so tensors are counted as they come."""
        found = _found.get()
        found.append(self.data)
        if len(found) > MAX_TENSORS:
            raise TooLarge(f"the body holds more tensors than the limit of {MAX_TENSORS}", "tensors")


class _Document(Struct):
    """The keys of a request or a reply under which there may be data."""

    image: Raw = Raw()
    tensor: Raw = Raw()
    mask: Raw = Raw()
    tensors: Raw = Raw()
    inputs: Raw = Raw()
    outputs: Raw = Raw()


class DataFinder:
    def __init__(self, encoding: ModuleType) -> None:
        """`encoding` is `msgspec.json` or `msgspec.msgpack`."""
        self._read_document = encoding.Decoder(_Document).decode
        self._read_one = encoding.Decoder(_Tensor).decode
        self._read_several = encoding.Decoder(list[_Tensor] | dict[str, _Tensor]).decode

    def find(self, body: memoryview | bytearray) -> list[slice]:
        """Where each `data` and `image` lies, in order. Raises msgspec's `DecodeError` for a malformed body.

        A value of the wrong type is passed over, and the request's schema then names it.
        """
        try:
            document = self._read_document(body)
        except ValidationError:
            return []
        found = [document.image] if document.image else []
        for holder, read in (
            (document.tensor, self._read_one),
            (document.mask, self._read_one),
            (document.tensors, self._read_several),
            (document.inputs, self._read_several),
            (document.outputs, self._read_several),
        ):
            if holder:
                in_holder: list[Raw] = []
                token = _found.set(in_holder)
                try:
                    with suppress(ValidationError, UnicodeDecodeError):
                        read(holder)
                finally:
                    _found.reset(token)
                found += filter(None, in_holder)
        return sorted(_spans(body, found), key=lambda span: span.start)


def _spans(body: memoryview | bytearray, parts: Sequence[Raw]) -> list[slice]:
    """A `Raw` is a view of the body, so its address gives its place."""
    origin = _address(body) if parts else 0
    starts = [_address(part) - origin for part in parts]
    return [slice(start, start + len(part)) for start, part in zip(starts, parts, strict=True)]


def _address(memory: memoryview | bytearray | Raw) -> int:
    return np.frombuffer(memory, np.uint8).ctypes.data
