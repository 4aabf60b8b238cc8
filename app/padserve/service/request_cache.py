"""Validated requests, found again by all of their bytes but the tensor's.

A repeat skips decoding and validation, and yet cannot differ from what was validated.
"""

from collections.abc import Hashable
from typing import Any

from padserve.core.cache import BoundedCache, Sightings
from padserve.service.jobs import Encoder, Job

Context = tuple[Hashable, ...]
"""All that a request's meaning depends on, apart from its body: the route, the query, some headers."""
_LONGEST_KEY = 2048


class RequestCache:
    def __init__(self) -> None:
        self._known: BoundedCache[Hashable, tuple[Job, Encoder[Any]]] = BoundedCache(512)
        self._data_spans: BoundedCache[Hashable, tuple[int, int]] = BoundedCache(512)
        """Where the tensor lay in the last body of this context and length."""
        self._sightings = Sightings()

    def recall(self, context: Context, body: memoryview) -> tuple[Job, Encoder[Any], memoryview] | None:
        """The last is the tensor's data."""
        span = self._data_spans.get((context, len(body)))
        if span is None:
            return None
        start, end = span
        known = self._known.get((context, len(body), body[:start].tobytes(), body[end:].tobytes()))
        return known and (*known, body[start:end])

    def offer(self, context: Context, body: memoryview, start: int, size: int, job: Job, encoder: Encoder[Any]) -> None:
        """Keeps a request from the second time on, so that those which never repeat do not push out those that do.

        `start` and `size` are of the tensor's data.
        """
        length = len(body)
        if length - size > _LONGEST_KEY:
            return
        key = (context, length, body[:start].tobytes(), body[start + size :].tobytes())
        if (
            self._sightings.is_repeat(key)
            and sum([len(part) for part in context if type(part) is bytes]) <= _LONGEST_KEY
        ):
            self._data_spans.remember(key[:2], (start, start + size))
            self._known.remember(key, (job, encoder), job.table_bytes)
