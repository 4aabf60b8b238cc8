"""Where a request goes that padserve passes on unchanged."""

import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import NamedTuple, TypeVar

from padserve.errors import InvalidRequest, NotFound, UpstreamTimeout
from padserve.gateway.upstreams.base import BrokenError, BusyError, UndeliveredError, sending_a_step
from padserve.gateway.upstreams.replicas import Replica, of_sequence, serving
from padserve.service.ticket import forget_frames

_T = TypeVar("_T")
_SUSPECT_SECONDS = 2.0
"""For this long after a failure, a replica comes after those that are as busy."""
_QUESTION_SECONDS = 0.5
"""How long a replica has to answer a question, such as whether a model is ready, if another can be asked."""
_PLAIN_NAME = re.compile(r"(?!\.+$)[^/\\%?#;\x00-\x1f\x7f]{0,256}")
"""No server or proxy can take one of these for more than one segment of a path."""


class Attempt(NamedTuple):
    replica: Replica
    timeout: float
    """For how long it may make no progress."""
    has_fallback: bool
    """Whether a replica that is full, or lacks the model, should raise `BusyError` in place of giving its reply."""


class Destination(NamedTuple):
    replicas: Sequence[Replica]
    """They speak the request's protocol."""
    model: str
    version: str
    """Both as the upstream calls them. Either may be empty."""
    timeout: float

    def candidates(self, sequence_id: object = None) -> list[Replica]:
        """In the order in which to try them. A sequence has only its own."""
        if sequence_id:
            return [of_sequence(self.replicas, sequence_id)]
        best, lately = serving(self.replicas, self.version), time.monotonic() - _SUSPECT_SECONDS

        def rank(replica: Replica) -> tuple[bool, bool, int, float]:
            return replica not in best, replica.is_slow, replica.under_way, max(replica.failed_at, lately)

        return sorted(self.replicas, key=rank)

    async def pass_on(self, send: Callable[[Attempt], Awaitable[_T]], is_inference: bool, sequence_id: object) -> _T:
        """Tries the replicas in turn, for as long as the request is known not to have run."""
        replicas = self.candidates(sequence_id)
        for replica, following in pairwise(replicas):
            is_hurried = following.is_usable and not is_inference
            timeout = min(self.timeout, _QUESTION_SECONDS) if is_hurried else self.timeout
            try:
                with replica.in_use():
                    return await send(Attempt(replica, timeout, has_fallback=following.is_usable))
            except (UndeliveredError, BusyError, BrokenError, UpstreamTimeout) as error:
                if isinstance(error, BrokenError) and not await replica.is_stopping():
                    raise
                if isinstance(error, UpstreamTimeout) and not is_hurried:
                    raise
                forget_frames(error)
        with sending_a_step() if sequence_id else nullcontext(), replicas[-1].in_use():
            return await send(Attempt(replicas[-1], self.timeout, has_fallback=False))


def no_progress(seconds: float) -> UpstreamTimeout:
    return UpstreamTimeout(f"the upstream made no progress for {seconds:g} s")


def changed_by_file(name: str) -> InvalidRequest:
    return InvalidRequest(
        f"this would pass through as it is, but the file of {name} gives it a letterbox, a fit or a made input; "
        "send it as a plain inference, or with all of the model's inputs at their final shapes"
    )


def check_name(name: str) -> str:
    """Of a model or a version."""
    if not _PLAIN_NAME.fullmatch(name):
        raise NotFound(f"{name[:80]!r} is not the name of a model or a version, so it is not passed on", "model")
    return name
