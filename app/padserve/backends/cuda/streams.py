"""Where a caller wants its work done, and the builds for that device."""

from array import array
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from padserve.backends.cuda.driver import Device
from padserve.backends.gpu.tables import kernel_source

LARGEST_ARGUMENT = 32_736
"""CUDA allows a kernel 32,764 bytes of arguments."""
_WORD = 8
_STORED_WORDS = LARGEST_ARGUMENT // _WORD - 2

device_at = cache(Device)


class Stream(NamedTuple):
    device: int
    handle: int
    allocate: Callable[[int, int], tuple[object, int]]
    """Given the device and a size: the memory's owner, and its address. Once dropped, it is reused in stream order."""


@cache
def build(device: Device, *names: str, **definitions: int | str) -> Any:
    return device.build(kernel_source(names, **definitions))


def argument(*parts: bytes, size: int = 0) -> "array[int]":
    """For `Device.launch`. The driver reads all `size` bytes of the kernel's struct, used or not."""
    return array("Q", b"".join([bytes(_WORD), *parts]).ljust(_WORD + size, b"\0"))


def stage(stream: Stream, table: bytes) -> tuple[object, int]:
    """Puts a table in device memory, for work that follows on the stream. The result is as `Stream.allocate`'s."""
    device, table = device_at(stream.device), table + bytes(-len(table) % _WORD)
    kernel = build(device, "cuda/store.cu", CAPACITY=_STORED_WORDS)
    owner, address = stream.allocate(stream.device, len(table))
    for start in range(0, len(table), _WORD * _STORED_WORDS):
        part = table[start : start + _WORD * _STORED_WORDS]
        words = argument(array("Q", [address + start, len(part) // _WORD]).tobytes(), part, size=LARGEST_ARGUMENT)
        device.launch(kernel, stream.handle, len(part) // _WORD, 1, words)
    return owner, address
