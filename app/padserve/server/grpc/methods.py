"""The service's methods. Each takes a ticket whose body is the request, and gives the reply's bytes."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from padserve import __version__
from padserve.formats.grpc import messages
from padserve.formats.grpc.inference import check_head
from padserve.server.grpc.infer import infer
from padserve.service.descriptions import describe_model, is_model_ready
from padserve.service.inference import VERSION
from padserve.service.ticket import Ticket


class Method(NamedTuple):
    handle: Callable[[Ticket], Awaitable[bytes]]
    has_request: bool = True
    """Without one the message is never read, so the method never waits."""
    is_open: bool = False
    """Needs no key."""
    is_work: bool = False
    """A drain refuses it, or waits for it."""


def _named(ticket: Ticket) -> tuple[str, str]:
    """The model's name and version."""
    check_head(len(ticket.body))
    asked = messages.read("Model", ticket.body)
    return asked.name, asked.version or VERSION


async def live(ticket: Ticket) -> bytes:
    return messages.write("Answer", is_so=True)


async def ready(ticket: Ticket) -> bytes:
    return messages.write("Answer", is_so=ticket.service.state == "ok")


async def server_metadata(ticket: Ticket) -> bytes:
    extensions = ["model_configuration", "parameters"]
    return messages.write("ServerMetadata", name="padserve", version=__version__, extensions=extensions)


async def model_ready(ticket: Ticket) -> bytes:
    is_ready = await is_model_ready(ticket.service, *_named(ticket))
    return messages.write("Answer", is_so=is_ready and ticket.service.state == "ok")


async def model_metadata(ticket: Ticket) -> bytes:
    return messages.write("ModelMetadata", **(await describe_model(ticket.service, *_named(ticket))).metadata())


async def model_config(ticket: Ticket) -> bytes:
    config = (await describe_model(ticket.service, *_named(ticket))).config()
    for tensor in (*config["input"], *config["output"]):
        tensor["data_type"] = messages.CONFIG_TYPES.get(tensor["data_type"], 0)
    return messages.write("ModelConfig", config=config)


METHODS = {
    "ServerLive": Method(live, has_request=False, is_open=True),
    "ServerReady": Method(ready, has_request=False, is_open=True),
    "ServerMetadata": Method(server_metadata, has_request=False),
    "ModelReady": Method(model_ready),
    "ModelMetadata": Method(model_metadata),
    "ModelConfig": Method(model_config),
    "ModelInfer": Method(infer, is_work=True),
}
