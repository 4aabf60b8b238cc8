"""What the server needs to know of its gRPC door, whether or not that is open."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from padserve.errors import InvalidRequest
from padserve.formats.grpc import check_installed
from padserve.loading import load
from padserve.repository.served import Repository
from padserve.service.settings import Settings

CHANGE_THE_SERVER = (
    *("RepositoryModelLoad", "RepositoryModelUnload", "TraceSetting", "LogSettings"),
    *(f"{kind}SharedMemory{step}" for kind in ("System", "Cuda") for step in ("Status", "Register", "Unregister")),
)
ROUTES = {
    method: f"/inference.GRPCInferenceService/{method}"
    for method in (
        *("ServerLive", "ServerReady", "ServerMetadata", "RepositoryIndex", "ModelStatistics"),
        *("ModelReady", "ModelMetadata", "ModelConfig", "ModelInfer", "ModelStreamInfer", *CHANGE_THE_SERVER),
    )
} | {"Check": "/grpc.health.v1.Health/Check"}
"""Each method's path, which is also its label in the metrics."""


@asynccontextmanager
async def grpc_door(repository: Repository) -> AsyncIterator[None]:
    """Serves gRPC for the length of the `with` block, if the settings have a port for it."""
    if not repository.service.settings.grpc_port:
        yield
        return
    check_installed("--grpc-port")
    door = load("padserve.server.grpc.door").Door(repository)
    await door.open()
    try:
        yield
    finally:
        await door.close()


def check_grpc_port(settings: Settings) -> None:
    """Workers share the port by SO_REUSEPORT, and would just as quietly share it with another gRPC server."""
    check_installed("--grpc-port")
    if settings.grpc_port == settings.port and not settings.uds:
        raise InvalidRequest(f"--grpc-port and --port are both {settings.port}; each needs its own")
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.grpc_port), family=family).close()
    except OSError as error:
        raise cannot_listen(settings, (error.strerror or str(error)).partition(" (")[0].lower()) from None


def cannot_listen(settings: Settings, cause: str) -> InvalidRequest:
    return InvalidRequest(f"--grpc-port {settings.grpc_port} cannot be opened on {settings.host}: {cause}")
