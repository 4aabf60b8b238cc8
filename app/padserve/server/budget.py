"""Admission by bytes.

A request claims its body and a guess at its reply before it is read, and corrects the claim once it is decoded.
Those that need more go ahead of new arrivals, and each line is first come, first served, so large requests do not
starve. If all that is held belongs to requests that wait for more, the youngest is refused, so none deadlocks.
"""

import asyncio
from collections import deque
from typing import NamedTuple

from padserve.errors import Overloaded, TooLarge

MAX_WAITING = 2048
"""Each holds what came in with its headers, which the budget does not count."""
SMALL_BYTES = 1 << 18
"""A claim this small passes the line if it fits. It is over within a turn of the event loop, so it delays no one."""


class _Wait(NamedTuple):
    claim: "Claim"
    size: int
    granted: asyncio.Future[bool]


class Budget:
    def __init__(self, limit: int, timeout: float) -> None:
        self.limit, self.timeout = limit, timeout
        self.held = 0
        self.arriving: deque[_Wait] = deque()
        self.growing: deque[_Wait] = deque()

    @property
    def waiting(self) -> int:
        return len(self.arriving) + len(self.growing)

    def first_claim(self, body_bytes: int) -> int:
        """Most replies are a little larger than their request. A guess alone never takes the whole budget."""
        return max(body_bytes, min(2 * body_bytes + body_bytes // 8, self.limit - self.limit // 4))

    def wake(self) -> None:
        while line := self.growing or self.arriving:
            wait = line[0]
            if not self._fits(wait):
                if not self.growing or self.held > sum(other.claim.size for other in self.growing):
                    return  # something will be released
                wait = next(filter(self._fits, self.growing), self.growing[-1])
            line.remove(wait)
            if wait.granted.done():  # its task was cancelled
                continue
            if fits := self._fits(wait):
                self.held += wait.size - wait.claim.size
                wait.claim.size = wait.size
            wait.granted.set_result(fits)

    def _fits(self, wait: _Wait) -> bool:
        return self.held + wait.size - wait.claim.size <= self.limit


class Claim:
    """One request's share of the budget."""

    __slots__ = ("_budget", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0

    def try_resize(self, size: int) -> bool:
        """Succeeds if there is no need to wait. Shrinking always does."""
        budget, growth = self._budget, size - self.size
        is_behind = budget.growing or (budget.arriving and not self.size)
        if growth > 0 and (budget.held + growth > budget.limit or (is_behind and size > SMALL_BYTES)):
            return False
        budget.held += growth
        self.size = size
        if growth < 0 and (budget.growing or budget.arriving):
            budget.wake()
        return True

    async def resize(self, size: int, in_use: int) -> None:
        """Wait for `size` bytes, keeping meanwhile only the `in_use` that are really taken."""
        budget = self._budget
        if size > budget.limit:
            raise TooLarge(f"the request needs {size} bytes at once, past the limit of {budget.limit} in flight")
        if self.try_resize(size):
            return
        line = budget.growing if self.size else budget.arriving
        if len(line) >= MAX_WAITING:
            raise Overloaded(f"the server is full, and {MAX_WAITING} requests are waiting already")
        wait = _Wait(self, size, asyncio.get_running_loop().create_future())
        line.append(wait)
        self.try_resize(min(in_use, self.size))
        budget.wake()
        try:
            await asyncio.wait([wait.granted], timeout=budget.timeout)
        finally:
            if wait.granted.cancel():
                line.remove(wait)
                budget.wake()
        if self.size < size:
            raise Overloaded(f"the server is full: {size} more bytes do not fit its {budget.limit} in flight")
