"""Reads ONNX files in a child process.

The onnx library trusts its input: a few hundred bytes can make its native code crash, spin or ask for all memory.
Only a process can be held to a limit and lost without harm. One is kept for a while, since it takes a moment to start.
"""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any

from padserve.errors import BackendFailed, InvalidRequest, MalformedBody, PadError, TooLarge
from padserve.models.limits import MAX_ONNX_SECONDS

_INSTALL_ADVICE = 'reading ONNX needs the extra padserve[onnx]: run pip install ".[onnx]" in a clone of padserve'
_IDLE_SECONDS = 5
_REFUSALS: dict[str, type[PadError]] = {kind.code: kind for kind in (MalformedBody, InvalidRequest, TooLarge)}


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            for end in (ours, theirs):
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "padserve.models.onnx.worker"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent. The child ends when its socket closes.
            )
            self.connection = Connection(ours.detach())
        try:
            failure = self.connection.recv_bytes().decode()
        except (EOFError, OSError):
            failure = "it ended at once"
        if failure:
            self.stop()
            raise ImportError(failure)

    def stop(self) -> int:
        self.process.kill()
        self.connection.close()
        return self.process.wait()


class Reader:
    """Reads one file at a time, for any number of threads."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh, as a forked process must: the child is its parent's."""
        self._lock = threading.RLock()
        self._child: _Child | None = None
        self._idle_timer: threading.Timer | None = None

    def read_pads(self, data: bytes | memoryview) -> list[dict[str, Any]]:
        if find_spec("onnx") is None:
            raise InvalidRequest(f"the file is not a TFLite model, and {_INSTALL_ADVICE}")
        with self._lock:
            if self._idle_timer:
                self._idle_timer.cancel()
            reply = self._ask(data)
            self._idle_timer = threading.Timer(_IDLE_SECONDS, self.stop)
            self._idle_timer.daemon = True
            self._idle_timer.start()
        if isinstance(reply, dict):
            raise _REFUSALS[reply["code"]](reply["error"])
        return list(reply)

    def stop(self) -> None:
        with self._lock:
            if self._child:
                self._child.stop()
                self._child = None

    def _ask(self, data: bytes | memoryview) -> Any:
        if self._child and self._child.process.poll() is not None:
            self.stop()
        # Taken out until it has answered, so that an interrupted call leaves no stale reply for the next.
        child, self._child = self._child or _start(), None
        try:
            child.connection.send(len(data))
            with open(child.connection.fileno(), "wb", closefd=False) as stream:
                stream.write(data)
            reply = json.loads(child.connection.recv_bytes())
        except (EOFError, OSError):
            raise _cause_of_death(child.stop()) from None
        except BaseException:
            child.stop()
            raise
        self._child = child
        return reply


def _start() -> _Child:
    try:
        return _Child()
    except ImportError as error:
        raise InvalidRequest(f"the onnx package does not load ({error}); {_INSTALL_ADVICE}") from None
    except OSError as error:
        raise BackendFailed(f"the ONNX reader's process cannot start: {error}") from None


def _cause_of_death(status: int) -> PadError:
    if status == -signal.SIGPROF:
        return TooLarge(f"the ONNX file takes more than {MAX_ONNX_SECONDS} s to read, which is the limit")
    return MalformedBody(f"the ONNX file is damaged: the onnx library crashed on it (exit status {status})")


READER = Reader()
atexit.register(READER.stop)
os.register_at_fork(after_in_child=READER.forget)
