"""What is known of an upstream: whether it is up, and its metadata."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from padserve.errors import PadError, UpstreamFailed, UpstreamTimeout
from padserve.gateway.agreement import Agreement
from padserve.gateway.rule import RuleFile
from padserve.gateway.upstreams.base import Metadata, RefusalError, Upstream

_T = TypeVar("_T")
log = logging.getLogger("padserve")
_PAUSE_SECONDS_WHILE_UP, _PAUSE_SECONDS_WHILE_DOWN = 5.0, 1.0
_CHECK_SECONDS = 5.0


class Health:
    def __init__(self, file: RuleFile, upstream: Upstream) -> None:
        self._file, self.upstream = file, upstream
        self.is_up = False
        self.has_answered = False
        """Whether the last batch was."""
        self._agreement: Agreement | None = None
        self._why_undescribed: str | None = None
        self._asking: asyncio.Task[Agreement | PadError] | None = None
        self._last_trouble: str | None = None

    @property
    def agreement(self) -> Agreement | None:
        """None where it is worth asking for the metadata again."""
        # A model that is still loading has no metadata yet, but one that answers without any never will.
        may_be_loading = self._why_undescribed and not self.has_answered
        if self._agreement is None or self._agreement.fault or may_be_loading:
            return None
        return self._agreement

    def forget(self) -> None:
        """For when the upstream has failed, since it may come back with another model."""
        self._agreement = None

    async def keep_checking(self) -> None:
        while True:
            with suppress(PadError):
                await self.describe()
            await self.is_ready()
            await asyncio.sleep(_PAUSE_SECONDS_WHILE_UP if self.is_up else _PAUSE_SECONDS_WHILE_DOWN)

    async def is_ready(self) -> bool:
        fault = await self._find_fault()
        self.is_up = fault is None
        self._log_change(fault or (self._agreement.doubt if self._agreement else None))
        return self.is_up

    async def describe(self) -> Agreement:
        """Asks for the metadata afresh. Callers at the same time share one request."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
        answer = await asyncio.shield(self._asking)
        if isinstance(answer, PadError):
            raise answer.fresh()
        return answer

    async def describe_fully(self) -> Agreement:
        """The same, for a caller that cannot do with an upstream that gives no metadata."""
        agreement = await self.describe()
        if fault := self._why_undescribed or agreement.fault:
            raise UpstreamFailed(fault)
        return agreement

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
        await self.upstream.close()

    async def _find_fault(self) -> str | None:
        try:
            if not await self._in_time(self.upstream.is_ready()):
                return "it says that its model is not ready"
            return (self._agreement or await self.describe()).fault
        except PadError as error:
            return error.message

    async def _ask(self) -> Agreement | PadError:
        """An error is returned, since a task that raised it would keep the frames of all who waited."""
        try:
            metadata = await self._in_time(self.upstream.metadata())
            self._why_undescribed = None
        except RefusalError as refusal:
            metadata = Metadata()
            self._why_undescribed = f"the upstream gives no metadata: {refusal.message}"
        except PadError as error:
            if isinstance(error, UpstreamFailed):
                self.forget()
            return error.fresh()
        if self._agreement is None or self._agreement.metadata != metadata:
            self._agreement = Agreement(self._file, metadata)
        return self._agreement

    async def _in_time(self, call: Awaitable[_T]) -> _T:
        seconds = min(self._file.rule.upstream.timeout, _CHECK_SECONDS)
        try:
            return await asyncio.wait_for(call, seconds)
        except TimeoutError:
            raise UpstreamTimeout(f"the upstream did not answer within {seconds:g} s") from None

    def _log_change(self, trouble: str | None) -> None:
        if trouble != self._last_trouble:
            fields = {"fields": {"model": self._file.name, "upstream": self._file.rule.upstream.url}}
            log.log(logging.WARNING if trouble else logging.INFO, trouble or "the upstream is ready", extra=fields)
        self._last_trouble = trouble
