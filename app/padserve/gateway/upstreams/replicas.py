"""The servers that have one model, or that all stand behind padserve: which are ready, and which keep failing."""

import asyncio
import logging
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from copy import copy
from urllib.parse import urlsplit

from padserve.core.dtypes import Array
from padserve.errors import PadError, UpstreamFailed, UpstreamTimeout
from padserve.formats.open_inference import InferCall, InferResult
from padserve.gateway.upstreams.base import (
    AbsentError,
    BrokenError,
    BusyError,
    ModelError,
    NotFoundError,
    RefusalError,
    UndeliveredError,
    Upstream,
    in_time,
    says_not_ready,
    sending_a_step,
)
from padserve.service.ticket import Ticket, forget_frames

log = logging.getLogger("padserve")
_CHECK_PAUSE_SECONDS = 1.0
_PROMPT_SECONDS = 0.25
"""A readiness call waits for a check until it is this old."""
_FAILURES_TO_EJECT = 5
_FIRST_EJECTION_SECONDS, _LONGEST_EJECTION_SECONDS = 2.0, 30.0
_NOT_ASKED = "it has not been asked yet"


class Replica:
    def __init__(self, upstream: Upstream, concurrency: int, group: Sequence["Replica"], version: str) -> None:
        """`version` is the one for requests that name none."""
        self.upstream, self._group, self._version = upstream, group, version
        self.trouble: str | None = _NOT_ASKED
        """Why it is not ready."""
        self.versions: Sequence[str] = ()
        """Those that it has loaded. Empty if it lists none."""
        self.absences = 0
        """How often it has stopped being ready. It may have come back with another model."""
        self.under_way = 0
        self.failures = 0
        """How many requests in a row it has failed."""
        self.failed_at = self._ejected_until = self._ejection_seconds = 0.0
        self._turn: AbstractAsyncContextManager[None] = asyncio.Semaphore(concurrency)
        self._checking: asyncio.Task[None] | None = None
        self._check_began = 0.0
        self._is_frozen = self._is_stopping = False

    @property
    def is_usable(self) -> bool:
        return self.trouble is None and not (self._ejected_until and time.monotonic() < self._ejected_until)

    @property
    def is_slow(self) -> bool:
        """Whether its check is overdue, which is the first sign of a server that has frozen."""
        is_checking = self._checking is not None and not self._checking.done()
        return is_checking and time.monotonic() > self._check_began + _PROMPT_SECONDS

    def has(self, version: str) -> bool:
        return not version or not self.versions or version in self.versions

    @property
    def aside(self) -> "Replica":
        """For a check of the gateway's own, which must not take a client's turn, or be answered by another server."""
        other = copy(self)
        other._turn, other._group = nullcontext(), ()
        return other

    async def infer(self, ticket: Ticket, version: str, call: InferCall, inputs: Mapping[str, Array]) -> InferResult:
        """What this one does not take goes to the others in turn. What its model fails on goes to one more.

        A failure counts against a replica only if another then succeeds, so that a bad request ejects nobody.
        """
        if call.is_in_sequence:
            own = of_sequence(self._group or [self], call.parameters["sequence_id"])
            with sending_a_step():
                return await own._infer_here(ticket, version, call, inputs)
        replica, others = self, [other for other in self._group if other is not self]
        failed: list[Replica] = []
        model_error: PadError | None = None
        while True:
            try:
                result = await replica._infer_here(ticket, version, call, inputs)
                break
            except (UndeliveredError, BusyError, ModelError) as caught:
                error: PadError = caught.fresh()
                forget_frames(caught)
            except BrokenError as caught:
                if not others or not await replica.is_stopping():
                    raise
                error = UndeliveredError("the upstream is stopping")
                forget_frames(caught)
            if isinstance(error, ModelError):
                if model_error:
                    raise error.fresh()
                model_error = error
                others = [other for other in others if other.is_usable or other.trouble == _NOT_ASKED]
            if not isinstance(error, UndeliveredError | AbsentError):
                failed.append(replica)
            if not (having := [other for other in others if other.has(version)]):
                raise (model_error or (_lacking(version) if others else error)).fresh()
            others.remove(replica := least_busy(having))
        for each in failed:
            each.note_failure()
        return result

    async def _infer_here(
        self, ticket: Ticket, version: str, call: InferCall, inputs: Mapping[str, Array]
    ) -> InferResult:
        began = time.monotonic()
        try:
            with self.in_use():
                async with self._turn:
                    result = await self.upstream.infer(ticket, version, call, inputs)
        except asyncio.CancelledError:
            if time.monotonic() - began > self.upstream.timeout / 2:  # The caller's timeout, most likely.
                self.note_failure()
            raise
        except RefusalError as error:
            if isinstance(error, NotFoundError) or says_not_ready(error.message):
                await self._raise_if_absent(version, error)
            raise
        self.note_success()
        if not self.has(result.version):  # It has loaded that since its last check.
            self.versions = [*self.versions, result.version]
        return result._replace(url=self.upstream.url)

    async def _raise_if_absent(self, version: str, error: RefusalError) -> None:
        """A model may fail one request with the status or the words of a model that is not there. A check tells."""
        was_there = self.trouble is None or self.absences > 0
        await self.check()
        if not self.has(version):
            raise _lacking(version)
        if self.trouble and (was_there or says_not_ready(error.message)):
            raise AbsentError("the upstream's model is not ready")
        if self.trouble:
            raise UndeliveredError(f"the upstream has no model {self.upstream.model!r}")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Counts a request as under way, and notes it if no answer comes."""
        self.under_way += 1
        try:
            yield
        except UndeliveredError as error:
            self._note_readiness(error.message)
            raise
        except (UpstreamFailed, UpstreamTimeout) as error:
            if not isinstance(error, RefusalError):
                self.note_failure()
            raise
        finally:
            self.under_way -= 1

    def note_success(self) -> None:
        self.failures, self._ejection_seconds = 0, 0.0

    def note_doubt(self) -> None:
        """For an error that may be the request's fault. Others are preferred for a while, but it is not ejected."""
        self.failed_at = time.monotonic()

    def note_failure(self) -> None:
        """It is ejected only while another does better. Back in service, its next failure ejects it for longer."""
        self.failures += 1
        self.failed_at = time.monotonic()
        has_better = any(other.is_usable and not other.failures for other in self._group)
        if self.failures >= _FAILURES_TO_EJECT and self.is_usable and has_better:
            seconds = min(2 * self._ejection_seconds or _FIRST_EJECTION_SECONDS, _LONGEST_EJECTION_SECONDS)
            self._ejection_seconds, self._ejected_until = seconds, self.failed_at + seconds
            self._log(logging.WARNING, f"it is ejected for {seconds:g} s, after {self.failures} failures in a row")

    async def check(self) -> None:
        """Asks it afresh for its versions, and whether it is ready."""
        try:
            is_ready = await in_time(self._ask(), self.upstream.timeout)
            trouble = None if is_ready else self._not_ready
            self._is_frozen, self._is_stopping = False, not is_ready
        except PadError as error:
            trouble, self._is_frozen = error.message, isinstance(error, UpstreamTimeout)
            self._is_stopping |= isinstance(error, BrokenError)
        self._note_readiness(trouble)

    @property
    def _not_ready(self) -> str:
        model = self.upstream.model
        return f"it lacks the model {model!r}, or that is not ready" if model else "it says that it is not ready"

    async def is_stopping(self) -> bool:
        """After a connection broke. Triton hangs up on new connections as it stops, and runs nothing for them.

        A server that has vanished without such a sign may have crashed on the request, and so might the next.
        """
        await self.check()
        return self._is_stopping

    async def _ask(self) -> bool:
        """One that lacks the default version may still serve requests that name another."""
        if self.upstream.model:
            self.versions = await self.upstream.versions()
        return await self.upstream.is_ready(self._version if self.has(self._version) else "")

    def begin_check(self) -> asyncio.Task[None]:
        """Callers at the same time share one."""
        if self._checking is None or self._checking.done():
            self._checking, self._check_began = asyncio.create_task(self.check()), time.monotonic()
        return self._checking

    async def check_promptly(self) -> None:
        """Waits for a fresh check only if that comes at once. Otherwise the last one stands."""
        checking = self.begin_check()
        if not self._is_frozen:
            await asyncio.wait([checking], timeout=self._check_began + _PROMPT_SECONDS - time.monotonic())

    async def close(self) -> None:
        if self._checking:
            self._checking.cancel()
            await asyncio.wait([self._checking])
        await self.upstream.close()

    def _note_readiness(self, trouble: str | None) -> None:
        if trouble != self.trouble:
            self._log(logging.WARNING if trouble else logging.INFO, trouble or "the upstream is ready")
        if trouble and not self.trouble:
            self.absences += 1
        self.trouble = trouble
        self.upstream.keep_connections(trouble is None)

    def _log(self, level: int, message: str) -> None:
        log.log(level, message, extra={"fields": {"model": self.upstream.model, "upstream": self.upstream.url}})


def _lacking(version: str) -> AbsentError:
    return AbsentError(f"the upstream does not serve version {version} of the model at present")


def least_busy(replicas: Sequence[Replica]) -> Replica:
    """Of those that are usable. If none is, any may have come back."""
    return min(replicas, key=lambda replica: (not replica.is_usable, replica.under_way))


def serving(replicas: Sequence[Replica], version: str) -> list[Replica]:
    """The usable ones that have the version. Failing those, the ones that are most likely to have come back with it."""
    having = [replica for replica in replicas if replica.has(version)]
    return (
        [replica for replica in having if replica.is_usable]
        or [replica for replica in having if not replica.trouble]
        or [replica for replica in replicas if replica.trouble]
        or list(replicas)
    )


def of_sequence(replicas: Sequence[Replica], sequence_id: object) -> Replica:
    """The one that has a sequence's state, ready or not. Every process, door and protocol comes to the same host."""
    by_host = sorted(replicas, key=lambda replica: urlsplit(replica.upstream.url).hostname or "")
    return by_host[zlib.crc32(ascii(sequence_id).encode()) % len(by_host)]


class Replicas(list[Replica]):
    def __init__(self, upstreams: Sequence[Upstream], concurrency: int, version: str = "") -> None:
        """Their readiness is that of `version`."""
        super().__init__(Replica(upstream, concurrency, self, version) for upstream in upstreams)
        self._version = version

    @property
    def is_ready(self) -> bool:
        return any(replica.trouble is None and replica.has(self._version) for replica in self)

    def serving(self, version: str) -> list[Replica]:
        """Never empty. `version` is empty for any."""
        return serving(self, version)

    async def check(self) -> bool:
        """Whether one is ready. A replica that is slow to answer is waited for only if it was never asked before."""
        await asyncio.gather(*(replica.check_promptly() for replica in self))
        while not self.is_ready and (first := [each.begin_check() for each in self if each.trouble == _NOT_ASKED]):
            await asyncio.wait(first, return_when=asyncio.FIRST_COMPLETED)
        return self.is_ready

    async def keep_checking(self) -> None:
        async def watch(replica: Replica) -> None:
            while True:
                await replica.begin_check()
                await asyncio.sleep(_CHECK_PAUSE_SECONDS)

        await asyncio.gather(*map(watch, self))

    async def close(self) -> None:
        for replica in self:
            await replica.close()
