"""Where a request goes that padserve passes on unchanged."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from padserve.errors import NotFound
from padserve.gateway.upstreams.base import UndeliveredError, Upstream
from padserve.gateway.upstreams.replicas import Replica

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
            return [self.replicas[zlib.crc32(ascii(sequence_id).encode()) % len(self.replicas)]]
        return sorted(self.replicas, key=lambda replica: (replica.trouble is not None, replica.passing))[:2]


@contextmanager
def passing_to(replica: Replica) -> Iterator[Upstream]:
    replica.passing += 1
    try:
        yield replica.upstream
    except UndeliveredError as error:
        replica.note(error.message)
        raise
    finally:
        replica.passing -= 1


def check_name(name: str) -> str:
    """Of a model or a version."""
    if not _PLAIN_NAME.fullmatch(name):
        raise NotFound(f"{name[:80]!r} is not the name of a model or a version, so it is not passed on", "model")
    return name
