"""Reused memory for bodies and replies, since fresh pages cost more than the pad."""

import gc
import mmap
import time
import weakref
from contextlib import suppress

import numpy as np

from padserve.core.dtypes import Array

POOLED_FROM = 1 << 16
_HUGE_PAGE = 2 << 20
_IDLE_SECONDS = 5.0
_OUT_OF_FASHION_SECONDS = 1.0


class _Block:
    """Every view of a block descends from one array, its lease. So a block is free just when that array is gone,
    whoever held the last view: a transport that is still writing, or a driver that hangs."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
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

    @property
    def nbytes(self) -> int:
        return sum(block.size for block in self._blocks)

    def take(self, size: int) -> memoryview:
        """It may hold an earlier request's bytes: write all of it before any is sent."""
        if size < POOLED_FROM:
            return memoryview(bytearray(size))
        for block in self._blocks:
            if size <= block.size <= size + size // 4 and block.is_free:
                return block.lend(size)
        grain = 1 << (size.bit_length() - 5)  # so that a slightly larger request can use it next
        rounded = size + -size % grain
        self.expire(_OUT_OF_FASHION_SECONDS)
        self.make_room(rounded)
        self._blocks.append(_Block(rounded))
        return self._blocks[-1].lend(size)

    def make_room(self, size: int) -> None:
        """Drop free blocks until `size` more bytes fit the limit."""
        if self._drop(self.nbytes + size - self._limit) > self._limit // 8:  # more than rounding explains
            gc.collect()  # a traceback's cycle may hold a view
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
