"""`padserve serve`: the app under uvicorn, with its workers and its way of stopping."""

import asyncio
import gc
import ipaddress
import logging.config
import os
import resource
import signal
import ssl
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import uvicorn

from padserve.core.heap import set_malloc_thresholds
from padserve.errors import InvalidRequest
from padserve.gateway.rule import RuleFile
from padserve.models.kinds import NamedModel
from padserve.repository.folder import load_models
from padserve.server.grpc.listening import check_grpc_port
from padserve.server.http.app import PadServe, create_app
from padserve.server.http.protocol import PadProtocol
from padserve.server.logs import log_config
from padserve.server.unix_socket import listening_at
from padserve.server.workers import serve, supervise
from padserve.service.service import Service
from padserve.service.settings import Settings

log = logging.getLogger("padserve")

DRAIN_SECONDS = 26.5
"""uvicorn and gRPC are each given a second after it, and the process is gone within 30."""
_MOST_DESCRIPTORS, _SPARE_DESCRIPTORS = 1 << 20, 128


def worker_app() -> PadServe:
    """Makes the app in the process that will serve it, from the settings that `run` left in the environment."""
    app = create_app()
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    PadProtocol.app = app
    PadProtocol.max_connections = descriptors - min(_SPARE_DESCRIPTORS, descriptors // 2)
    _drain_on_sigterm(app.service)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, app.repository.reload)
    set_malloc_thresholds(app.service.budget.limit)
    gc.freeze()  # What is loaded by now lives for ever, and need not be scanned again.
    gc.set_threshold(5000)  # Requests make few cycles.
    return app


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS allows less than its hard limit says.
        wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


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


def _warn_of_split_lines(settings: Settings, models: Mapping[str, NamedModel]) -> None:
    if any(isinstance(model, RuleFile) for model in models.values()):
        log.warning(
            "each of the %d workers batches on its own, so batches are smaller and wait for one another upstream; "
            "a gateway is faster with one worker until that fills a core",
            settings.workers,
        )


def warn_if_exposed(settings: Settings) -> None:
    is_loopback = settings.host.lower() == "localhost"
    with suppress(ValueError):
        is_loopback = ipaddress.ip_address(settings.host).is_loopback
    if not (settings.api_key or (settings.uds and not settings.grpc_port) or is_loopback):
        log.warning("serving on %s with no key: anyone who reaches it can use it; set --api-key", settings.host)


def _check_tls(settings: Settings) -> None:
    if settings.tls_key and not settings.tls_cert:
        raise InvalidRequest("--tls-key needs --tls-cert")
    try:
        if settings.tls_cert:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise InvalidRequest(f"--tls-cert and --tls-key are not a PEM certificate and its key: {error}") from None


def run(settings: Settings) -> int:
    """Serve until told to stop. Returns the exit code."""
    _check_tls(settings)
    if settings.grpc_port:
        check_grpc_port(settings)
    _raise_descriptor_limit()
    logging.config.dictConfig(log_config(settings.log_level))
    warn_if_exposed(settings)
    with ExitStack() as stack:
        address: dict[str, Any] = {"host": settings.host, "port": settings.port}
        if settings.uds:
            address = {"fd": stack.enter_context(listening_at(settings.uds)).fileno()}
        if settings.workers > 1:
            if settings.models:
                # A bad file is then reported once, and no worker starts.
                _warn_of_split_lines(settings, load_models(settings.models, bool(settings.upstream)))
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="padserve-")))
            settings = settings.model_copy(update={"metrics_dir": directory})
        os.environ.update(settings.as_variables())
        # uvicorn handles the signal while it serves, and raises it again once it has stopped.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there are models to read again.
        try:
            (supervise if settings.workers > 1 else serve)(_config(settings, address))
        except SystemExit as stop:
            return int(bool(stop.code))
        return 0


def _config(settings: Settings, address: dict[str, Any]) -> uvicorn.Config:
    return uvicorn.Config(
        f"{__name__}:worker_app",
        factory=True,
        **address,
        workers=settings.workers,
        loop="uvloop",
        http=PadProtocol,  # type: ignore[arg-type]
        ws="none",
        interface="asgi3",
        lifespan="on",
        log_config=log_config(settings.log_level),
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
