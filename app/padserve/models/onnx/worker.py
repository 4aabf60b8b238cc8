"""The child process of process.py. Its standard input is a socket: a size and a file come in, JSON goes out."""

import json
import resource
import signal
import sys
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from padserve.errors import MalformedBody, PadError, TooLarge
from padserve.models.limits import MAX_GRAPH_ITEMS, MAX_ONNX_SECONDS, MAX_ONNX_SPARE_BYTES


def main() -> None:
    parent = Connection(sys.stdin.fileno())
    try:
        from padserve.models.onnx.pads import read_pads
    except ImportError as error:
        parent.send_bytes(repr(error).encode())
        return
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(4 * MAX_GRAPH_ITEMS)  # The reader recurses along chains of nodes, on the heap.
    _limit(resource.RLIMIT_CORE, 0)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    parent.send_bytes(b"")
    while True:
        size = parent.recv()
        _limit(resource.RLIMIT_DATA, 2 * size + MAX_ONNX_SPARE_BYTES)
        signal.setitimer(signal.ITIMER_PROF, MAX_ONNX_SECONDS)  # Its signal ends the process, in native code too.
        parent.send_bytes(json.dumps(_answer(read_pads, size)).encode())


def _limit(kind: int, amount: int) -> None:
    _, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (amount if hard == resource.RLIM_INFINITY else min(amount, hard), hard))


def _answer(read_pads: Callable[[bytes], Any], size: int) -> Any:
    data = sys.stdin.buffer.read(size)
    try:
        return read_pads(data)
    except PadError as error:
        return error.to_json()
    except (MemoryError, RecursionError, SystemError):  # The last is what a frame that cannot be allocated raises.
        pass  # The reply is made once the traceback has let go of the memory.
    except Exception as error:
        return MalformedBody(f"the ONNX file is damaged: reading it raised {type(error).__name__}").to_json()
    return TooLarge(f"the ONNX file needs more than {MAX_ONNX_SPARE_BYTES >> 20} MiB beyond its own size").to_json()


if __name__ == "__main__":
    main()
