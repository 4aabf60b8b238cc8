"""A limited number of turns. Connections are served in rotation, so that one with many calls holds up no other."""

import asyncio
from collections.abc import Hashable

from padserve.errors import Overloaded

_Turn = asyncio.Future[None]


class Turns:
    def __init__(self, count: int, most_waiting: int, patience: float) -> None:
        self._count, self._most_waiting, self._patience = count, most_waiting, patience
        self._taken = self._waiting = 0
        self._lines: dict[Hashable, dict[_Turn, None]] = {}

    def try_take(self) -> bool:
        is_free = self._taken < self._count and not self._lines
        self._taken += is_free
        return is_free

    async def wait(self, connection: Hashable) -> None:
        if self._waiting >= self._most_waiting:
            raise Overloaded(f"the server is full, and {self._most_waiting} requests are waiting already")
        loop = asyncio.get_running_loop()
        self._lines.setdefault(connection, {})[turn := loop.create_future()] = None
        timer = loop.call_later(self._patience, self._refuse, turn)
        self._waiting += 1
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():
                self.give_back()
            raise
        finally:
            timer.cancel()
            self._waiting -= 1
            if turn in (line := self._lines.get(connection, {})):
                del line[turn]
                if not line:
                    del self._lines[connection]

    def give_back(self) -> None:
        self._taken -= 1
        while self._lines and self._taken < self._count:
            line = self._lines.pop(connection := next(iter(self._lines)))
            del line[turn := next(iter(line))]
            if line:
                self._lines[connection] = line
            if not turn.done():
                self._taken += 1
                turn.set_result(None)

    def _refuse(self, turn: _Turn) -> None:
        if not turn.done():
            turn.set_exception(Overloaded(f"the server is full: no turn came within {self._patience:g} s"))
