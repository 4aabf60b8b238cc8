"""Several processes that serve one socket, and the parent that keeps them running.

uvicorn's own supervisor restarts its workers at SIGHUP, where padserve's only read their models again.
"""

import ctypes
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import wait

import uvicorn

log = logging.getLogger("padserve")

_CHECK_SECONDS = 0.25
_HUNG_SECONDS = 20
_FAILED_TO_START = 3
"""The exit code with which uvicorn says that a server did not start."""
_spawn = multiprocessing.get_context("spawn")


def serve(config: uvicorn.Config, sockets: list[socket.socket] | None = None) -> None:
    """Serves in this process, until it is told to stop."""
    server = uvicorn.Server(config)
    with suppress(KeyboardInterrupt):
        server.run(sockets)
    if not server.started:
        sys.exit(_FAILED_TO_START)


def _work(config: uvicorn.Config, listener: socket.socket, silence: ctypes.c_double) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there are models to read again.
    config.configure_logging()
    threading.Thread(target=_answer_parent, args=[silence], daemon=True).start()
    serve(config, [listener])


def _answer_parent(silence: ctypes.c_double) -> None:
    """Shows that this worker is alive for as long as its parent is, and then stops the worker."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    while parent.is_alive():
        silence.value = 0
        parent.join(1)
    os.kill(os.getpid(), signal.SIGTERM)


class _Worker:
    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        self.silence = _spawn.RawValue(ctypes.c_double)
        """Seconds without a sign of life. The parent adds to it, and the worker sets it back to 0."""
        self.process = _spawn.Process(target=_work, args=[config, listener, self.silence])
        self.process.start()

    def send(self, number: signal.Signals) -> None:
        if self.process.pid and self.process.is_alive():
            os.kill(self.process.pid, number)

    def kill_if_hung(self) -> None:
        self.silence.value += _CHECK_SECONDS
        if self.silence.value > _HUNG_SECONDS:
            self.process.kill()


def supervise(config: uvicorn.Config) -> None:
    """Runs `config.workers` workers until SIGTERM or SIGINT, and replaces any that dies or hangs."""
    listener = config.bind_socket()
    signals: set[int] = set()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.add(received))
    workers = [_Worker(config, listener) for _ in range(config.workers)]
    try:
        while not signals & {signal.SIGINT, signal.SIGTERM}:
            is_hangup = signal.SIGHUP in signals
            if is_hangup:
                signals.remove(signal.SIGHUP)
            for index, worker in enumerate(workers):
                if (code := worker.process.exitcode) == _FAILED_TO_START:
                    sys.exit(code)  # So would its replacement.
                if code is not None:
                    log.warning("worker %s ended with code %d, and is replaced", worker.process.pid, code)
                    workers[index] = _Worker(config, listener)
                elif is_hangup:
                    worker.send(signal.SIGHUP)
            # A dying worker ends this wait at once, many times over, and that is no silence of the others.
            if not wait([worker.process.sentinel for worker in workers], _CHECK_SECONDS):
                for worker in workers:
                    worker.kill_if_hung()
    finally:
        for worker in workers:
            worker.send(signal.SIGTERM)
        for worker in workers:
            worker.process.join()
