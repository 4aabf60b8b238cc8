"""`padserve serve`: the app under uvicorn, with its workers and its way of stopping."""

import asyncio
import gc
import ipaddress
import logging
import multiprocessing
import os
import signal
import ssl
import sys
import tempfile
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from types import FrameType

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from padserve.errors import InvalidRequest
from padserve.models.named import load_models
from padserve.server.app import PadServe, create_app
from padserve.server.logs import log_config
from padserve.server.protocol import PadProtocol
from padserve.server.service import Service
from padserve.server.settings import Settings

log = logging.getLogger("padserve")

DRAIN_SECONDS = 28.0
"""With the second that uvicorn is given after it, within 30."""
_KEEP_ALIVE_SECONDS = 75
"""Longer than a proxy keeps an idle connection, so that it is the proxy that closes it."""


class _WorkerApp:
    """Makes the app, in the process that will serve it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __call__(self) -> PadServe:
        app = create_app(self.settings)
        _drain_on_sigterm(app.service)
        if parent := multiprocessing.parent_process():
            threading.Thread(target=_stop_with, args=[parent], daemon=True).start()
        gc.freeze()  # what is loaded by now lives for ever, and need not be scanned again
        gc.set_threshold(5000)  # requests make few cycles
        return app


def _stop_with(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _drain_on_sigterm(service: Service) -> None:
    """uvicorn would close its sockets at once, and leave nothing to say that it is not ready."""
    loop, stop = asyncio.get_running_loop(), signal.getsignal(signal.SIGTERM)
    assert callable(stop)

    def stop_when_idle(deadline: float) -> None:
        if service.in_progress and time.monotonic() < deadline:
            loop.call_later(0.05, stop_when_idle, deadline)
        else:
            stop(signal.SIGTERM, None)

    def drain(number: int, frame: FrameType | None) -> None:
        service.is_draining = True
        loop.call_soon_threadsafe(log.info, "draining")
        loop.call_soon_threadsafe(stop_when_idle, time.monotonic() + DRAIN_SECONDS)

    signal.signal(signal.SIGTERM, drain)


def warn_if_exposed(settings: Settings) -> None:
    is_loopback = settings.host.lower() == "localhost"
    with suppress(ValueError):
        is_loopback = ipaddress.ip_address(settings.host).is_loopback
    if not (settings.api_key or settings.uds or is_loopback):
        log.warning("serving on %s with no key: anyone who reaches it can use it; set --api-key", settings.host)


def _check_tls(settings: Settings) -> None:
    if settings.tls_key and not settings.tls_cert:
        raise InvalidRequest("--tls-key needs --tls-cert")
    try:
        if settings.tls_cert:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise InvalidRequest(f"--tls-cert and --tls-key are not a PEM certificate and its key: {error}") from None


def _configure(settings: Settings) -> uvicorn.Config:
    config = uvicorn.Config(
        _WorkerApp(settings),
        factory=True,
        host=settings.host,
        port=settings.port,
        uds=settings.uds,
        workers=settings.workers,
        loop="uvloop",
        http=PadProtocol,
        ws="none",
        interface="asgi3",
        lifespan="on",
        log_config=log_config(settings.log_level),
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
        timeout_worker_healthcheck=20,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    config.stall_timeout = settings.stall_timeout  # type: ignore[attr-defined]  # for PadProtocol
    return config


def run(settings: Settings) -> int:
    """Serve until told to stop. Returns the exit code."""
    _check_tls(settings)
    with tempfile.TemporaryDirectory(prefix="padserve-") if settings.workers > 1 else nullcontext() as directory:
        config = _configure(settings.model_copy(update={"metrics_dir": directory and Path(directory)}))
        warn_if_exposed(settings)
        try:
            if settings.workers == 1:
                signal.signal(
                    signal.SIGTERM, lambda *_: None if server.started else sys.exit(0)
                )  # uvicorn raises it again
                server = uvicorn.Server(config)
                with suppress(KeyboardInterrupt):
                    server.run()
                return 0
            if settings.models:
                load_models(settings.models)  # so that a bad file is reported once, and no worker starts
            if settings.uds and Path(settings.uds).is_socket():
                Path(settings.uds).unlink()  # left by a server that was killed
            supervisor = Multiprocess(config, sockets=[config.bind_socket()])
            supervisor.run()
            return int(any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes))
        finally:
            if settings.uds and Path(settings.uds).is_socket():
                Path(settings.uds).unlink()
