"""The service's methods. Each takes a ticket whose body is the request, and gives the reply's bytes."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from padserve import __version__
from padserve.formats.grpc import messages
from padserve.formats.grpc.inference import check_head
from padserve.formats.inference import Signature
from padserve.server.grpc.infer import infer
from padserve.service.inference import VERSION, LocalModel, find_model, signatures
from padserve.service.ticket import Ticket


class Method(NamedTuple):
    handle: Callable[[Ticket], Awaitable[bytes]]
    has_request: bool = True
    """Without one the message is never read, so the method never waits."""
    is_open: bool = False
    """Needs no key."""
    is_work: bool = False
    """A drain refuses it, or waits for it."""


def _model(ticket: Ticket) -> tuple[str, LocalModel]:
    check_head(len(ticket.body))
    asked = messages.read("Model", ticket.body)
    return asked.name, find_model(ticket.service, asked.name, asked.version or VERSION)


async def live(ticket: Ticket) -> bytes:
    return messages.write("Answer", is_so=True)


async def ready(ticket: Ticket) -> bytes:
    return messages.write("Answer", is_so=ticket.service.state == "ok")


async def server_metadata(ticket: Ticket) -> bytes:
    extensions = ["model_configuration", "parameters"]
    return messages.write("ServerMetadata", name="padserve", version=__version__, extensions=extensions)


async def model_ready(ticket: Ticket) -> bytes:
    _model(ticket)
    return await ready(ticket)


async def model_metadata(ticket: Ticket) -> bytes:
    name, model = _model(ticket)
    inputs, outputs = (
        [{"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape} for tensor in tensors]
        for tensors in signatures(model)
    )
    return messages.write(
        "ModelMetadata", name=name, versions=[VERSION], platform="padserve", inputs=inputs, outputs=outputs
    )


async def model_config(ticket: Ticket) -> bytes:
    name, model = _model(ticket)
    inputs, outputs = signatures(model)
    about = {"name": name, "platform": "padserve", "backend": "padserve"}
    marked = [{**_configured(given), "optional": given.is_optional} for given in inputs]
    return messages.write("ModelConfig", config={**about, "input": marked, "output": list(map(_configured, outputs))})


def _configured(tensor: Signature) -> dict[str, Any]:
    name = "STRING" if tensor.datatype == "BYTES" else tensor.datatype
    return {"name": tensor.name, "data_type": messages.CONFIG_TYPES.get(f"TYPE_{name}", 0), "dims": tensor.shape}


METHODS = {
    "ServerLive": Method(live, has_request=False, is_open=True),
    "ServerReady": Method(ready, has_request=False, is_open=True),
    "ServerMetadata": Method(server_metadata, has_request=False),
    "ModelReady": Method(model_ready),
    "ModelMetadata": Method(model_metadata),
    "ModelConfig": Method(model_config),
    "ModelInfer": Method(infer, is_work=True),
}
