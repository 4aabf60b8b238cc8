"""glibc's malloc, which keeps what is freed where the budget does not see it. Another C library is left as it is."""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LEAST_MAPPED, _MOST_UNMAPPED = 1 << 20, 32 << 20


def set_malloc_thresholds(limit: int) -> None:
    """By default malloc may give back each batch's pages, or keep too many for a budget of `limit` bytes."""
    with suppress(AttributeError):
        for option in (_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, min(max(limit // 64, _LEAST_MAPPED), _MOST_UNMAPPED))


class Heap:
    """Where gRPC's messages come from."""

    def __init__(self, limit: int) -> None:
        self._library, self._most_untrimmed, self._untrimmed = ctypes.CDLL(None), limit // 8, 0
        set_malloc_thresholds(limit)

    def note_message(self, size: int) -> None:
        """A message arrives in small pieces, which stay in the heap of whichever thread received them."""
        self._untrimmed += size
        if self._untrimmed > self._most_untrimmed:
            self._untrimmed = 0
            with suppress(AttributeError):
                self._library.malloc_trim(0)
