"""The service's methods. Each takes a ticket whose body is the request, and gives the reply's bytes."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from padserve import __version__
from padserve.formats.grpc import messages
from padserve.formats.grpc.configs import write_config
from padserve.formats.grpc.envelope import check_head
from padserve.repository.served import Repository
from padserve.server.grpc.model_infer import infer
from padserve.service.model import Model
from padserve.service.ticket import Ticket


class Method(NamedTuple):
    handle: Callable[[Ticket, Repository], Awaitable[bytes]]
    has_request: bool = True
    """Without one the message is never read, so the method never waits."""
    is_open: bool = False
    """Needs no key."""
    is_work: bool = False
    """A drain refuses it, or waits for it."""


def _named(ticket: Ticket, repository: Repository) -> tuple[Model, str]:
    """The model, and its version."""
    check_head(len(ticket.body))
    asked = messages.read("Model", ticket.body)
    return repository.find(asked.name), asked.version


async def live(ticket: Ticket, repository: Repository) -> bytes:
    return messages.write("Answer", is_so=True)


async def ready(ticket: Ticket, repository: Repository) -> bytes:
    return messages.write("Answer", is_so=ticket.service.state == "ok")


async def server_metadata(ticket: Ticket, repository: Repository) -> bytes:
    extensions = ["model_configuration", "parameters"]
    return messages.write("ServerMetadata", name="padserve", version=__version__, extensions=extensions)


async def model_ready(ticket: Ticket, repository: Repository) -> bytes:
    model, version = _named(ticket, repository)
    is_ready = await model.is_ready(version)
    return messages.write("Answer", is_so=is_ready and ticket.service.state == "ok")


async def model_metadata(ticket: Ticket, repository: Repository) -> bytes:
    model, version = _named(ticket, repository)
    described = await model.describe(version)
    inputs, outputs = (
        [{"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape} for tensor in tensors]
        for tensors in (described.inputs, described.outputs)
    )
    about = {key: described.metadata()[key] for key in ("name", "versions", "platform")}
    return messages.write("ModelMetadata", **about, inputs=inputs, outputs=outputs)


async def model_config(ticket: Ticket, repository: Repository) -> bytes:
    model, version = _named(ticket, repository)
    return write_config(await model.describe(version))


METHODS = {
    "ServerLive": Method(live, has_request=False, is_open=True),
    "ServerReady": Method(ready, has_request=False, is_open=True),
    "ServerMetadata": Method(server_metadata, has_request=False),
    "ModelReady": Method(model_ready),
    "ModelMetadata": Method(model_metadata),
    "ModelConfig": Method(model_config),
    "ModelInfer": Method(infer, is_work=True),
}
