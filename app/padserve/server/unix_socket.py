"""Listening on a Unix socket without harming another server's."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from padserve.errors import InvalidRequest


@contextmanager
def listening_at(path: str) -> Iterator[socket.socket]:
    """Replaces a socket that a killed server left behind, and afterwards removes only its own."""
    mode = 0o666
    with suppress(FileNotFoundError):
        found = os.lstat(path)
        if not stat.S_ISSOCK(found.st_mode):
            raise InvalidRequest(f"--uds {path} exists, and is not a socket")
        if _is_live(path):
            raise InvalidRequest(f"--uds {path} is in use by another server")
        mode = stat.S_IMODE(found.st_mode)
        os.unlink(path)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(path)
        except OSError as error:
            raise InvalidRequest(f"--uds {path} cannot be made: {error.strerror or error}") from None
        listener.listen()  # At once, so that a server which starts beside this one finds it live.
        ours = os.lstat(path)
        try:
            os.chmod(path, mode)
            yield listener
        finally:
            with suppress(FileNotFoundError):
                if os.path.samestat(ours, os.lstat(path)):
                    os.unlink(path)


def _is_live(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)  # A server whose backlog is full would keep a blocking call waiting.
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            return False
        except BlockingIOError:
            pass
    return True
