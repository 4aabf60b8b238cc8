"""Admission by bytes.

A claim has a size, which is what it holds, and a goal, which is what it expects to need in the end. The two differ
for an upload that is charged as it arrives. Four rules keep the budget fair:

- A claim grows only while its whole goal would fit. The last one to grow can therefore finish, so uploads that each
  hold a part cannot block one another for good.
- A claim must leave room free in proportion to its goal, so that however many large requests there are, and however
  slow, a smaller one fits.
- Large claims are served in order, so that they do not starve. Those that hold something go ahead of new arrivals.
- One model's requests may hold at most half of what the others leave, so that no model takes it all.
"""

import asyncio
import time
from collections.abc import Iterable
from typing import NamedTuple

from padserve.errors import Overloaded, TooLarge

MAX_WAITING = 2048
"""Each waiting request holds what came in with its headers, which the budget does not count."""
_ROOM_FACTOR, _ROOM_SHARE = 4, 5
"""A claim leaves free four times its goal, up to a fifth of the budget."""
_SMALL_SHARE, _ALWAYS_SMALL_BYTES = 16, 1 << 18
"""A claim for up to a sixteenth of the budget is small: if it fits, it passes those that wait."""


class _Wait(NamedTuple):
    size: int
    goal: int
    settled: asyncio.Future[None]
    since: float


class Share:
    """What the requests of one model hold together."""

    held = 0


class Budget:
    def __init__(self, limit: int, timeout: float) -> None:
        self.limit, self.timeout = limit, timeout
        self.small = max(limit // _SMALL_SHARE, _ALWAYS_SMALL_BYTES)
        self._largest_guess = limit - limit // 4
        self.overdraft = limit // 4
        """How far a gateway's batch may pass the limit. Its requests may hold the whole budget until it has run."""
        self.held = 0
        self.arriving: dict[Claim, _Wait] = {}
        self.growing: dict[Claim, _Wait] = {}
        self.uploads: dict[Claim, int] = {}
        """The claims of bodies that are charged as they arrive, with the length that each declared."""
        self.last_arrival = 0.0
        """When one of the `uploads` last received bytes."""
        self._will_wake = False

    @property
    def waiting(self) -> int:
        return len(self.arriving) + len(self.growing)

    def first_claim(self, body_bytes: int) -> int:
        """Most replies are a little larger than their request. A guess alone never takes the whole budget."""
        guess = 2 * body_bytes + body_bytes // 8
        return guess if guess <= self._largest_guess else max(body_bytes, self._largest_guess)

    def is_ample(self, nbytes: int) -> bool:
        """Whether a small claim would be granted at once."""
        return self.held + nbytes * (1 + _ROOM_FACTOR) <= self.limit

    def try_charge(self, share: Share, nbytes: int) -> bool:
        """A flat charge for a small request of a model, which needs no claim. It is made only where room is ample."""
        if not self.is_ample(nbytes) or share.held + nbytes > self.limit - self.held:
            return False
        self.held += nbytes
        share.held += nbytes
        return True

    def refund(self, share: Share, nbytes: int) -> None:
        self.held -= nbytes
        share.held -= nbytes
        if self.growing or self.arriving:
            self.wake_soon()

    def fits(self, goal: int, others: int) -> bool:
        """A goal close to the limit cannot leave its usual room, and asks for half of what it could leave."""
        spare = self.limit - goal
        return spare - others >= min(_ROOM_FACTOR * goal, self.limit // _ROOM_SHARE, max(spare // 2, 0))

    def allows(self, claim: "Claim", goal: int, is_behind: bool) -> bool:
        if claim.may_overdraw:
            return self.held - claim.size + goal <= self.limit + self.overdraft
        if self._is_held_back(claim, goal):
            return False
        is_large_demand = goal > self.small and goal > claim.goal
        if is_large_demand and is_behind:
            return False
        # Two uploads that cannot both be whole at once would each get halfway. The second is better left unread.
        if is_large_demand and not claim.size and goal + max(self.uploads.values(), default=0) > self.limit:
            return False
        return self.fits(goal, self.held - claim.size)

    def owed_by(self, share: Share) -> int:
        """How much of what it holds a model should give up, since others have long waited for room.

        It can pass its share where its requests grow, or where a door learns the model only from the body.
        """
        long_ago = time.monotonic() - self.timeout / 4
        for claim, wait in (self.arriving | self.growing).items():
            if claim.share is not share and wait.since < long_ago and not self._is_held_back(claim, wait.goal):
                return (share.held - (self.limit - self.held)) // 2
        return 0

    def _is_held_back(self, claim: "Claim", goal: int) -> bool:
        """Whether the claim is a new arrival for a model that already holds as much as it may."""
        if claim.size or claim.share is None:
            return False
        return claim.share.held > 0 and claim.share.held + goal > self.limit - self.held

    def wake_soon(self) -> None:
        """Schedule `wake`, at most once in a turn of the event loop, since it looks at every waiting claim."""
        if not self._will_wake:
            self._will_wake = True
            asyncio.get_running_loop().call_soon(self.wake)

    def wake(self) -> None:
        self._will_wake = False
        parked = sum(claim.size for claim in self.growing)
        is_behind = has_hope = False
        for claim, wait in list(self.growing.items()):
            if self.allows(claim, wait.goal, is_behind):
                parked -= claim.size
                self._settle(claim, is_granted=True)
            elif self.fits(wait.goal, parked - claim.size):
                is_behind = has_hope = True
        if self.growing and not has_hope:
            self._break_deadlock()
        is_behind = bool(self.growing)
        for claim, wait in list(self.arriving.items()):
            if self.allows(claim, wait.goal, is_behind):
                self._settle(claim, is_granted=True)
            elif not self._is_held_back(claim, wait.goal):
                is_behind = True

    def _break_deadlock(self) -> None:
        """Claims that outgrew their goals wait for one another, and no other's release would be enough.

        The one that holds most may use the room that is kept free. If that is too little, the next largest is refused.
        """
        (leader, *others), parked = _largest_first(self.growing), sum(claim.size for claim in self.growing)
        needed = self.growing[leader].goal - leader.size
        if self.held + needed <= self.limit:
            self._settle(leader, is_granted=True)
        elif parked + needed > self.limit:
            self._settle(others[0], is_granted=False)

    def _settle(self, claim: "Claim", is_granted: bool) -> None:
        wait = self.growing.pop(claim, None) or self.arriving.pop(claim)
        if is_granted:
            claim.add(wait.size - claim.size)
            claim.goal = wait.goal
        wait.settled.set_result(None)


def _largest_first(claims: Iterable["Claim"]) -> list["Claim"]:
    return sorted(claims, key=lambda claim: -claim.size)


class Claim:
    """One request's share of the budget."""

    __slots__ = ("_budget", "goal", "may_overdraw", "share", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget, self.may_overdraw = budget, False
        self.size = self.goal = 0
        self.share: Share | None = None

    def add(self, nbytes: int) -> None:
        """Grow by `nbytes`, without asking whether they fit."""
        self.size += nbytes
        self._budget.held += nbytes
        if self.share:
            self.share.held += nbytes

    def count_in(self, share: Share) -> None:
        if self.share is None:
            self.share = share
            share.held += self.size

    def try_resize(self, size: int, goal: int = 0) -> bool:
        """Succeeds if there is no need to wait. Shrinking always does."""
        budget, growth = self._budget, size - self.size
        if growth > 0:
            goal = goal if goal > size else size
            is_easy = goal <= budget.small and budget.held + goal + goal * _ROOM_FACTOR <= budget.limit
            if self.share or not is_easy:
                is_behind = bool(budget.growing or (budget.arriving and not self.size))
                if not budget.allows(self, goal, is_behind):
                    return False
            self.goal = goal
        elif growth and (budget.growing or budget.arriving):
            budget.wake_soon()
        if growth:
            self.add(growth)
        return True

    async def resize(self, size: int, in_use: int, goal: int = 0, what: str = "the request") -> None:
        """Wait for `size` bytes, keeping meanwhile only the `in_use` that are really taken."""
        budget = self._budget
        if size > budget.limit:
            raise TooLarge(f"{what} needs {size} bytes at once, past the limit of {budget.limit} in flight")
        if self.try_resize(size, goal):
            return
        line = budget.growing if self.size else budget.arriving
        if len(line) >= MAX_WAITING:
            raise Overloaded(f"the server is full, and {MAX_WAITING} requests are waiting already")
        wait = _Wait(size, max(size, goal), asyncio.get_running_loop().create_future(), time.monotonic())
        line[self] = wait
        self.try_resize(min(in_use, self.size))
        budget.wake()
        try:
            while not (await asyncio.wait([wait.settled], timeout=budget.timeout))[0] and self._may_wait_longer():
                pass
        finally:
            if line.pop(self, None):
                budget.wake_soon()
        if self.size < size:
            raise Overloaded(f"the server is full: {size} more bytes do not fit its {budget.limit} in flight")

    def charge_as_it_arrives(self, declared_bytes: int) -> None:
        """The request is an upload that will grow step by step. It declared this length, or 0 for none."""
        self._budget.uploads[self] = declared_bytes

    def note_arrival(self) -> None:
        self._budget.last_arrival = time.monotonic()

    def release(self) -> None:
        budget = self._budget
        self.add(-self.size)
        if budget.uploads:
            budget.uploads.pop(self, None)
        if budget.growing or budget.arriving:
            budget.wake_soon()

    def _may_wait_longer(self) -> bool:
        """An upload that has begun is not refused while others move, since their end is what it waits for."""
        return self in self._budget.uploads and time.monotonic() < self._budget.last_arrival + self._budget.timeout
