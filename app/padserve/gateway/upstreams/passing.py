"""Where a request goes that padserve passes on unchanged."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from padserve.errors import NotFound
from padserve.gateway.upstreams.base import Upstream
from padserve.gateway.upstreams.replicas import Replica, of_sequence, serving

_SUSPECT_SECONDS = 2.0
"""For this long after a failure, a replica comes after those that are as busy."""
_PLAIN_NAME = re.compile(r"(?!\.+$)[^/\\%?#;\x00-\x1f\x7f]{0,256}")
"""No server or proxy can take one of these for more than one segment of a path."""


class Destination(NamedTuple):
    replicas: Sequence[Replica]
    """They speak the request's protocol."""
    model: str
    version: str
    """Both as the upstream calls them. Either may be empty."""
    timeout: float | None = None
    """Until a reply begins."""

    def candidates(self, sequence_id: object = None) -> list[Replica]:
        """The one to try, and one for when the request cannot be delivered to that. A sequence stays with one."""
        if sequence_id:
            return [of_sequence(self.replicas, sequence_id)]
        lately = time.monotonic() - _SUSPECT_SECONDS
        best = serving(self.replicas, self.version)
        best.sort(key=lambda replica: (replica.under_way, max(replica.failed_at, lately)))
        return [*best, *(replica for replica in self.replicas if replica not in best)][:2]


@contextmanager
def passing_to(replica: Replica) -> Iterator[Upstream]:
    with replica.in_use():
        yield replica.upstream


def check_name(name: str) -> str:
    """Of a model or a version."""
    if not _PLAIN_NAME.fullmatch(name):
        raise NotFound(f"{name[:80]!r} is not the name of a model or a version, so it is not passed on", "model")
    return name
