"""What is known of an upstream: whether it is up, and its metadata."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from padserve.errors import PadError, UpstreamFailed, UpstreamTimeout
from padserve.gateway.agreement import Agreement
from padserve.gateway.upstream import Metadata, RefusalError, Upstream
from padserve.models.gateway import GatewayModel

_T = TypeVar("_T")
log = logging.getLogger("padserve")
_PAUSE_SECONDS = {True: 5.0, False: 1.0}
"""Between probes, by whether the last found it up."""
_PROBE_SECONDS = 5.0


class Watch:
    def __init__(self, model: GatewayModel, upstream: Upstream) -> None:
        self._model, self._upstream = model, upstream
        self.is_up = False
        self.has_answered = False
        """Whether the last batch was."""
        self.agreement: Agreement | None = None
        """None until the upstream has answered, and again once it fails, since it may come back with another model."""
        self._undescribed: str | None = None
        self._asking: asyncio.Task[Agreement] | None = None
        self._last_trouble: str | None = None

    async def keep_probing(self) -> None:
        while True:
            with suppress(PadError):
                await self.describe()
            await asyncio.sleep(_PAUSE_SECONDS[await self.is_ready()])

    async def is_ready(self) -> bool:
        try:
            is_ready = await self._in_time(self._upstream.is_ready())
            fault = (
                (self.agreement or await self.describe()).fault if is_ready else "it says that its model is not ready"
            )
        except PadError as error:
            fault = error.message
        self.is_up = fault is None
        self._report(fault or (self.agreement.doubt if self.agreement else None))
        return self.is_up

    async def describe(self) -> Agreement:
        """Asks for the metadata afresh. Callers at the same time share one request."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
            self._asking.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.shield(self._asking)
        except PadError as error:
            raise error.fresh() from None

    async def described(self) -> Agreement:
        """The same, for a caller that cannot do with an upstream that gives no metadata."""
        agreement = await self.describe()
        if fault := self._undescribed or agreement.fault:
            raise UpstreamFailed(fault)
        return agreement

    @property
    def current(self) -> Agreement | None:
        """The agreement, unless it is worth asking again. A model that is still loading has no metadata yet, but one
        that answers without any never will."""
        may_be_loading = self._undescribed and not self.has_answered
        return None if may_be_loading or not self.agreement or self.agreement.fault else self.agreement

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    async def _ask(self) -> Agreement:
        try:
            metadata, self._undescribed = await self._in_time(self._upstream.metadata()), None
        except RefusalError as refusal:
            metadata, self._undescribed = Metadata(), f"the upstream gives no metadata: {refusal.message}"
        except UpstreamFailed:
            self.agreement = None
            raise
        if self.agreement is None or self.agreement.metadata != metadata:
            self.agreement = Agreement(self._model, metadata)
        return self.agreement

    async def _in_time(self, call: Awaitable[_T]) -> _T:
        seconds = min(self._model.definition.upstream.timeout, _PROBE_SECONDS)
        try:
            return await asyncio.wait_for(call, seconds)
        except TimeoutError:
            raise UpstreamTimeout(f"the upstream did not answer within {seconds:g} s") from None

    def _report(self, trouble: str | None) -> None:
        if trouble != self._last_trouble:
            fields = {"fields": {"model": self._model.name, "upstream": self._model.definition.upstream.url}}
            log.log(logging.WARNING if trouble else logging.INFO, trouble or "the upstream is ready", extra=fields)
        self._last_trouble = trouble
