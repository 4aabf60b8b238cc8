"""Cancelling a request without costing httpx's pool a connection.

If a task is cancelled while the pool hands a connection out or takes it back, that connection stays counted as busy for
ever, and once all are, every call waits. So the request runs in a task of its own, which is cancelled only while it
waits for the socket. httpcore reports those phases through its `trace` extension.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

_T = TypeVar("_T")
Trace = Callable[[str, Any], Awaitable[None]]
_SAFE_PHASES = ("send_request_headers", "send_request_body", "receive_response_headers", "receive_response_body")
_SAFE_STARTS = tuple(f".{phase}.started" for phase in _SAFE_PHASES)
_abandoned: set[asyncio.Task[Any]] = set()
"""The event loop holds tasks only weakly."""


async def cancel_safely(exchange: Callable[[Trace], Coroutine[Any, Any, _T]]) -> _T:
    """`exchange` must pass its argument to httpx as the request's `trace`."""
    is_safe = is_abandoned = False

    async def trace(event: str, details: Any) -> None:
        nonlocal is_safe
        is_safe = event.endswith(_SAFE_STARTS)
        if is_safe and is_abandoned:
            raise asyncio.CancelledError

    task = asyncio.create_task(exchange(trace))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        is_abandoned = True
        _abandoned.add(task)
        task.add_done_callback(_forget)
        if is_safe:
            task.cancel()
        raise


def _forget(task: asyncio.Task[Any]) -> None:
    _abandoned.discard(task)
    if not task.cancelled():
        task.exception()  # Nobody waits for it any more, so asyncio should not report it.
