"""Threads behind a bounded queue."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from padserve.errors import Overloaded, PadError

_T = TypeVar("_T")
MAX_QUEUED = 1024


class Workers:
    """Unlike those of `concurrent.futures`, these threads do not hold up the exit when a driver hangs in one, and work
    that is cancelled leaves the queue at once, with its buffers. Threads start as they are needed."""

    def __init__(self, name: str, count: int) -> None:
        self._name, self._count = name, count
        self._waiting: OrderedDict[Future[Any], Callable[[], Any]] = OrderedDict()
        self._changed = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._idle = 0
        self._refusal: PadError | None = None

    @property
    def queued(self) -> int:
        return len(self._waiting)

    @property
    def is_alive(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def submit(self, work: Callable[[], _T]) -> Future[_T]:
        future: Future[_T] = Future()
        with self._changed:
            if self._refusal is not None:
                raise self._refusal.fresh()
            if self.queued >= MAX_QUEUED:
                raise Overloaded(f"{MAX_QUEUED} jobs are waiting for a worker already")
            if self.queued >= self._idle and len(self._threads) < self._count:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
            self._waiting[future] = work
            self._changed.notify()
        return future

    def withdraw(self, future: Future[Any], refusal: Exception) -> None:
        """Fail the work with the refusal, unless it has begun."""
        with self._changed:
            was_waiting = self._waiting.pop(future, None) is not None
        if was_waiting and future.set_running_or_notify_cancel():
            future.set_exception(refusal)

    def retire(self, refusal: PadError) -> None:
        """Fail the work that waits, and let each thread end once it is free."""
        with self._changed:
            self._refusal = refusal
            for future in list(self._waiting):
                self.withdraw(future, refusal.fresh())
            self._changed.notify_all()

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._waiting or self._refusal)
            self._idle -= 1
            if not self._waiting:
                return False
            future, work = self._waiting.popitem(last=False)
        if future.set_running_or_notify_cancel():
            try:
                result = work()
                del work  # Its buffers must be free by the time that the caller hears of the result.
                future.set_result(result)
            except Exception as error:
                future.set_exception(error)
                del future  # The error's traceback holds this frame, which would make a cycle.
        return True
