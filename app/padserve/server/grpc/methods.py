"""The service's methods. Each takes a call whose body is the request, and gives the reply's bytes."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from padserve import __version__
from padserve.formats.grpc import messages
from padserve.formats.grpc.configs import write_config
from padserve.formats.grpc.envelope import check_head
from padserve.server.grpc.call import Call
from padserve.server.grpc.listening import CHANGE_THE_SERVER
from padserve.server.grpc.model_infer import infer
from padserve.server.grpc.passing import pass_through
from padserve.server.grpc.statuses import UnimplementedError
from padserve.server.grpc.streams import stream_infer
from padserve.service.model import Model

_SERVING, _NOT_SERVING = 1, 2


class Method(NamedTuple):
    handle: Callable[[Call], Awaitable[bytes | None]]
    has_request: bool = True
    """Whether a message is read before `handle` is called. If not, the call never waits for its turn."""
    is_open: bool = False
    """Needs no key."""
    is_work: bool = False
    """A drain refuses it, or waits for it."""
    is_stream: bool = False


def _named(call: Call) -> tuple[Model | None, str, str]:
    """The model if padserve has it, its name and its version."""
    check_head(len(call.body))
    asked = messages.read("Model", call.body)
    return call.admit_to(asked.name), asked.name, asked.version


def _about_a_model(answer: Callable[[Call, Model, str], Awaitable[bytes]]) -> Method:
    async def handle(call: Call) -> bytes:
        model, name, version = _named(call)
        if not model and (to := await call.destination(None, name, version)):
            return await pass_through(call, to)
        return await answer(call, model or call.repository.find(name), version)

    return Method(handle)


async def live(call: Call) -> bytes:
    return messages.write("Answer", is_so=True)


async def ready(call: Call) -> bytes:
    return messages.write("Answer", is_so=call.service.state == "ok")


async def health(call: Call) -> bytes:
    """gRPC's own health check, which Kubernetes uses. As in Triton, it is the server's readiness for any service."""
    return messages.write("Health", status=_SERVING if call.service.state == "ok" else _NOT_SERVING)


async def server_metadata(call: Call) -> bytes:
    extensions = ["model_configuration", "parameters"]
    return messages.write("ServerMetadata", name="padserve", version=__version__, extensions=extensions)


async def model_ready(call: Call, model: Model, version: str) -> bytes:
    return messages.write("Answer", is_so=await model.is_ready(version) and call.service.state == "ok")


async def model_metadata(call: Call, model: Model, version: str) -> bytes:
    described = await model.describe(version)
    inputs, outputs = (
        [{"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape} for tensor in tensors]
        for tensors in (described.inputs, described.outputs)
    )
    about = {key: described.metadata()[key] for key in ("name", "versions", "platform")}
    return messages.write("ModelMetadata", **about, inputs=inputs, outputs=outputs)


async def model_config(call: Call, model: Model, version: str) -> bytes:
    return write_config(await model.describe(version))


async def model_statistics(call: Call) -> bytes:
    return await _pass_or_refuse(call, *_named(call))


async def repository_index(call: Call) -> bytes:
    return await _pass_or_refuse(call, None, "", "")


async def _pass_or_refuse(call: Call, model: Model | None, name: str, version: str) -> bytes:
    if to := await call.destination(model, name, version):
        return await pass_through(call, to, is_renamed=model is not None)
    raise UnimplementedError(f"padserve passes {call.method} on to a grpc:// upstream, and has none for this")


async def refuse_change(call: Call) -> bytes:
    raise UnimplementedError(f"padserve never passes on a call that changes the server, such as {call.method}")


METHODS = {
    "ServerLive": Method(live, has_request=False, is_open=True),
    "ServerReady": Method(ready, has_request=False, is_open=True),
    "Check": Method(health, has_request=False, is_open=True),
    "ServerMetadata": Method(server_metadata, has_request=False),
    "ModelReady": _about_a_model(model_ready),
    "ModelMetadata": _about_a_model(model_metadata),
    "ModelConfig": _about_a_model(model_config),
    "ModelInfer": Method(infer, is_work=True),
    "ModelStreamInfer": Method(stream_infer, has_request=False, is_work=True, is_stream=True),
    "ModelStatistics": Method(model_statistics),
    "RepositoryIndex": Method(repository_index),
    **dict.fromkeys(CHANGE_THE_SERVER, Method(refuse_change, has_request=False)),
}
