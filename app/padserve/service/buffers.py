"""Reused memory for bodies and replies, since fresh pages cost more than the pad."""

import gc
import mmap
import time
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from padserve.core.dtypes import Array

POOLED_FROM = 1 << 16
_HUGE_PAGE = 2 << 20
_IDLE_SECONDS = 5.0
_IDLE_SECONDS_AT_A_MISS = 1.0
"""When no block suits a request, the sizes in use have changed, and idle blocks are dropped sooner."""


def _map(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)


class _Block:
    """Every view of a block descends from one array, its lease. So a block is free just when that array is gone,
    whoever held the last view: a transport that is still writing, or a driver that hangs."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._memory = _map(size)
        self._lease: weakref.ref[Array] | None = None
        self.used = 0.0
        if size >= 2 * _HUGE_PAGE:
            with suppress(AttributeError, OSError):  # not every kernel has them
                self._memory.madvise(mmap.MADV_HUGEPAGE)

    @property
    def is_free(self) -> bool:
        return self._lease is None or self._lease() is None

    def lend(self, size: int) -> memoryview:
        lease = np.frombuffer(self._memory, np.uint8, size)
        self._lease, self.used = weakref.ref(lease), time.monotonic()
        return lease.data


class Buffers:
    """For the event loop's thread alone. Views may go anywhere."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._blocks: list[_Block] = []
        self.spooled = 0
        """The bytes in all spools, which are not reused but count against the limit."""

    @property
    def nbytes(self) -> int:
        return self.spooled + sum(block.size for block in self._blocks)

    def take(self, size: int) -> memoryview:
        """A buffer of `size` bytes. It may hold an earlier request's: write all of it before any is sent."""
        if size < POOLED_FROM:
            return memoryview(bytearray(size))
        for block in self._blocks:
            if size <= block.size <= size + size // 4 and block.is_free:
                return block.lend(size)
        grain = 1 << (size.bit_length() - 5)  # so that a slightly larger request can use it next
        rounded = size + -size % grain
        self.expire(_IDLE_SECONDS_AT_A_MISS)
        self.make_room(rounded)
        self._blocks.append(_Block(rounded))
        return self._blocks[-1].lend(size)

    def make_room(self, size: int) -> None:
        """Drop free blocks until `size` more bytes fit the limit."""
        if self._drop(self.nbytes + size - self._limit) > self._limit // 8:  # Rounding explains less than this.
            gc.collect()  # A traceback's cycle may be holding a view.
            self._drop(self.nbytes + size - self._limit)

    def expire(self, seconds: float = _IDLE_SECONDS) -> None:
        cutoff = time.monotonic() - seconds
        self._blocks = [block for block in self._blocks if block.used > cutoff or not block.is_free]

    def _drop(self, excess: int) -> int:
        for block in sorted(self._blocks, key=lambda block: block.used):
            if excess > 0 and block.is_free:
                self._blocks.remove(block)
                excess -= block.size
        return excess


class Spool:
    """Bytes whose amount is not known, or that come slowly, in segments that are mapped as they are needed."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._segments: deque[memoryview] = deque()
        self.capacity = 0
        self.size = 0
        """How much of the capacity is filled. The caller adds what it writes to `room`."""

    @property
    def room(self) -> memoryview:
        last = self._segments[-1]
        return last[len(last) - (self.capacity - self.size) :]

    def extend(self, size: int) -> None:
        """Add a segment of `size` bytes. Call this only when the spool is full."""
        if self.capacity + size >= POOLED_FROM:
            self._buffers.make_room(size)
        self._segments.append(memoryview(_map(size) if size > POOLED_FROM else bytearray(size)))
        self._buffers.spooled += size
        self.capacity += size

    def pour_into(self, target: memoryview) -> None:
        """Frees each segment once it is copied, so that the bytes are never held twice. For any thread."""
        done = 0
        while self._segments:
            segment = self._segments.popleft()[: self.size - done]
            target[done : done + len(segment)] = segment
            done += len(segment)

    def close(self) -> None:
        self._buffers.spooled -= self.capacity
        self.capacity = 0
