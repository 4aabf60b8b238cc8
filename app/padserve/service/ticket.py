"""One request's way through the service, from its admission to the count that it leaves behind."""

import asyncio
import errno
import itertools
import logging
import os
import re
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from padserve.backends.base import Backend
from padserve.backends.progress import Progress
from padserve.errors import Overloaded, PadError
from padserve.service.budget import Claim
from padserve.service.buffers import POOLED_FROM
from padserve.service.metrics import CLIENT_GONE, counted_status
from padserve.service.pool import Lane
from padserve.service.service import Service

_T = TypeVar("_T")
log = logging.getLogger("padserve")

LIGHT_BYTES = 1 << 15
"""Decoding or encoding this much does not hold up the event loop."""
_SHORT_CODEC_BYTES = 16 << 20
_ENCODED_BYTES_PER_DECODED, _COPIED_BYTES_PER_DECODED = 4, 64
"""Encoding and copying are about this many times as quick as decoding."""
NO_BODY = memoryview(b"")
_PLAIN_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_ID_PREFIX = os.urandom(4).hex().encode()
_serials = itertools.count(1)
_SHORTAGES = {errno.ENOMEM: "memory", errno.EMFILE: "file descriptors", errno.ENFILE: "file descriptors"}


def read_request_id(given: bytes | None) -> bytes:
    """The id that the client sent, if that is plain text. Otherwise a new id."""
    return given if given and _PLAIN_ID.fullmatch(given) else b"%b-%x" % (_ID_PREFIX, next(_serials))


def read_traceparent(given: bytes | None) -> str | None:
    return given.decode() if given and _TRACEPARENT.fullmatch(given) else None


def describe_fault(caught: Exception, request_id: bytes) -> PadError:
    """An exception as a client may hear of it. One that is the server's own fault is logged."""
    try:
        if isinstance(caught, PadError):
            return caught.fresh()
        if short := "memory" if isinstance(caught, MemoryError) else _SHORTAGES.get(getattr(caught, "errno", 0)):
            return Overloaded(f"the server is out of {short}")
        logged_as = request_id.decode()
        log.error("a request met a fault in the server", exc_info=caught, extra={"fields": {"request_id": logged_as}})
        return PadError(f"the server met a fault of its own; its log has it under request id {logged_as}")
    finally:
        forget_frames(caught)


def forget_frames(error: BaseException | None) -> None:
    """A future keeps its exception, whose frames keep the future. That cycle would keep a request's tensors too."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        error = error.__context__


class Ticket:
    """A door opens one for each request, and closes it whatever happens.

    It counts the bytes that the request has in use. Its claim on the budget covers those, and any room that it has
    reserved beyond them.

    When the client leaves, the door cancels the task. Work that waits is then dropped, and running work is stopped.
    """

    body = NO_BODY
    held = received = 0
    queued = 0.0
    """Seconds spent waiting for memory or a worker."""
    on_close: Callable[[int, float], None] | None = None
    """Called by `close`, with the request's status and its duration in seconds."""
    copies_reply = False
    """Whether the door sends a copy of a job's output, for which the job then reserves room too."""
    stage_seconds: tuple[float, float, float] | None = None
    """The time spent in decoding, in queues and in the kernel, once a job has run."""
    backend: Backend | None = None
    """The backend that ran the request's job."""
    batch_id: bytes | None = None
    """The id of the last batch in which a gateway sent this request."""
    error: PadError | None = None
    progress: Progress | None = None
    _running: Future[Any] | None = None
    _is_work = False

    def __init__(self, service: Service, request_id: bytes | None = None, traceparent: bytes | None = None) -> None:
        if not (service.loop and service.loop.is_running()):
            service.start()
        self.service, self.claim = service, Claim(service.budget)
        self.request_id, self.traceparent = read_request_id(request_id), read_traceparent(traceparent)
        self.opened = self.received_at = time.perf_counter()

    def admit_work(self) -> None:
        """Refuse the request if the server is draining. Otherwise count it as work that a drain must wait for."""
        if self.service.is_draining:
            raise Overloaded("the server is draining")
        self.count_as_work()

    def count_as_work(self) -> None:
        self._is_work = True
        self.service.in_progress += 1

    def take_body(self, body: memoryview) -> None:
        """Hold the body. `received_at` leaves out the time queued so far, so that decoding can be timed without it."""
        self.body, self.received_at = body, time.perf_counter() - self.queued
        self.held = self.received = len(body)

    async def reserve(self, nbytes: int, what: str = "the request", goal: int = 0) -> None:
        """Wait until there is room for `nbytes` beyond what is held. In a refusal, `what` names the thing too large."""
        size = self.held + nbytes
        if size <= self.claim.size or self.claim.try_resize(size, goal):
            return
        start = time.perf_counter()
        try:
            await self.claim.resize(size, self.held, goal, what)
        finally:
            self.queued += time.perf_counter() - start

    def try_reserve_just(self, nbytes: int, goal: int = 0) -> bool:
        """Reserve exactly `nbytes` beyond what is held, giving back any more. False if that would mean waiting."""
        return self.claim.try_resize(self.held + nbytes, goal)

    def unreserve(self) -> None:
        """Give back the room beyond what is held."""
        if self.held < self.claim.size:
            self.claim.try_resize(self.held)

    async def hold(self, nbytes: int, what: str = "the request") -> None:
        """Call this before taking memory that is not from the pool. It counts until it is dropped."""
        await self.reserve(nbytes, what)
        self.held += nbytes
        if nbytes >= POOLED_FROM:
            self.service.buffers.make_room(nbytes)

    async def take_buffer(self, nbytes: int, what: str = "the request") -> memoryview:
        """Memory from the pool, which is then held."""
        await self.reserve(nbytes, what)
        self.held += nbytes
        return self.service.buffers.take(nbytes)

    def drop(self, nbytes: int) -> None:
        """Stop counting `nbytes` as held. Their room stays reserved."""
        self.held -= nbytes

    def charge(self, nbytes: int) -> None:
        """Count memory that is in use already, whether or not it fits the budget. A negative amount gives it back."""
        self.held += nbytes
        self.claim.add(nbytes)

    def keep_only(self, nbytes: int) -> None:
        """Give back all but `nbytes`, as when the reply is all that is left of a request."""
        self.held = nbytes
        self.unreserve()

    async def offload(self, lane: Lane, work: Callable[[], _T]) -> _T:
        pool = self.service.pool
        self.progress = self.progress or Progress()
        self._running = pool.submit(lane, partial(self.progress.follow, work))
        try:
            return await pool.result(lane, self._running)  # type: ignore[no-any-return]
        finally:
            if self._running.done():
                self._running = None

    async def compute(self, nbytes: int, work: Callable[[], _T]) -> _T:
        """Run work that takes as long as decoding `nbytes`: on the event loop if that is little, else on a worker."""
        if nbytes <= LIGHT_BYTES:
            return work()
        return await self.offload("short-codec" if nbytes <= _SHORT_CODEC_BYTES else "long-codec", work)

    async def decode(self, read: Callable[[], _T], scratch_bytes: int = 0) -> _T:
        """Make sense of the body, with `read` taking up to `scratch_bytes` of memory meanwhile."""
        if scratch_bytes:
            await self.reserve(scratch_bytes)
        return await self.compute(len(self.body), read)

    async def encode(self, nbytes: int, write: Callable[[], _T], what: str = "the reply") -> _T:
        """Make a reply of what the request holds, with `write` taking `nbytes` more of memory for it."""
        await self.hold(nbytes, what)
        return await self.compute(nbytes // _ENCODED_BYTES_PER_DECODED, write)

    async def copy(self, nbytes: int, work: Callable[[], _T]) -> _T:
        """Run work that takes as long as copying `nbytes`, on a worker if that is much."""
        return await self.compute(nbytes // _COPIED_BYTES_PER_DECODED, work)

    def refuse(self, caught: Exception) -> PadError:
        """What to tell the client of an exception. It is counted here, and logged when the ticket is closed."""
        self.error = describe_fault(caught, self.request_id)
        self.service.metrics.count_error(self.error.code)
        return self.error

    def close(self, route: str, status: int, sent: int, method: str, path: str) -> None:
        """Release, count and log the request. `route` is its label in the metrics; `method` and `path` are logged."""
        service, seconds = self.service, time.perf_counter() - self.opened
        self.release()
        service.in_progress -= self._is_work
        counted = counted_status(status)
        service.metrics.count_request(route, counted, self.received, sent * (status != CLIENT_GONE), seconds)
        if self.on_close:
            self.on_close(counted, seconds)
        if status != 200 or service.settings.access_log:
            self._log(method, path, status, seconds)

    def release(self) -> None:
        """Give the memory back, without counting or logging a request. The end of a `with` block does this too."""
        self.body, self.held = NO_BODY, 0
        if self._running is None:
            self.claim.release()
        else:
            self._release_once_stopped(self._running)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _release_once_stopped(self, running: Future[Any]) -> None:
        """A worker holds the request's memory until it notices that it should stop."""
        loop, claim = asyncio.get_running_loop(), self.claim

        def release(_: object) -> None:
            with suppress(RuntimeError):  # The loop has been closed meanwhile.
                loop.call_soon_threadsafe(claim.release)

        assert self.progress is not None
        self.progress.stop()
        self._running = None
        running.add_done_callback(release)

    def _log(self, method: str, path: str, status: int, seconds: float) -> None:
        """A refusal's code and field are logged, but not its message, which may quote the request."""
        fields = {
            "request_id": self.request_id.decode(),
            "method": method,
            "path": path[:200],
            "status": status,
            "milliseconds": round(1e3 * seconds, 3),
            "received_bytes": self.received,
        }
        if self.traceparent:
            fields["trace_id"] = self.traceparent.split("-")[1]
        if self.batch_id:
            fields["batch_id"] = self.batch_id.decode()
        if self.error is not None:
            fields |= {"code": self.error.code, "field": self.error.field}
        is_trouble = self.error is not None and status >= 500
        log.log(logging.WARNING if is_trouble else logging.INFO, "request", extra={"fields": fields})
