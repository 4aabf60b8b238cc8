"""How long work reports that it is still moving, and learns that nobody waits for it any more."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_this_thread = threading.local()


class StoppedError(Exception):
    """Ends work whose result is no longer wanted."""


class Progress:
    def __init__(self) -> None:
        self.last_step: float | None = None
        """By `time.monotonic`. None until the work has begun."""
        self.deadline = float("inf")

    def stop(self) -> None:
        self.deadline = 0.0

    def follow(self, work: Callable[[], _T]) -> _T:
        """Run the work on this thread, with its calls of `step` reporting here."""
        _this_thread.progress = self
        try:
            step()
            return work()
        finally:
            _this_thread.progress = None


def step() -> None:
    """A backend calls this between the pieces of its work, each of which should take well under a second."""
    progress = getattr(_this_thread, "progress", None)
    if progress is not None:
        progress.last_step = now = time.monotonic()
        if now > progress.deadline:
            raise StoppedError
