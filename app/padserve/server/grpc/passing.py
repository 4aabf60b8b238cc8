"""Passes a gRPC call on to the server behind padserve, and its reply back."""

from contextlib import suppress
from typing import Any, cast

import grpc

from padserve.errors import TooLarge
from padserve.formats.grpc import wire
from padserve.formats.grpc.messages import SERVICE
from padserve.formats.payloads import Part
from padserve.gateway.upstreams.base import REPLY, UndeliveredError
from padserve.gateway.upstreams.grpc import GrpcUpstream
from padserve.gateway.upstreams.passing import Destination, passing_to
from padserve.server.grpc.call import Call
from padserve.server.grpc.statuses import UpstreamStatusError

_NOT_SENT_ON = ("authorization", "cookie", "user-agent", "content-type", "te")
_NAME, _VERSION = 1, 2


async def pass_through(call: Call, to: Destination, is_renamed: bool = False, sequence_id: object = None) -> bytes:
    """`is_renamed` is for a gateway model, whose upstream may have another name and version for it."""
    call.claim.count_in(call.repository.passing_share)
    await call.hold(2 * len(call.body))  # gRPC takes bytes, and sends from a copy of them.
    request = await call.copy(len(call.body), lambda: renamed(call.body, to) if is_renamed else bytes(call.body))
    *others, last = to.candidates(sequence_id)
    for replica in others:
        with suppress(UndeliveredError), passing_to(replica) as upstream:
            return await _send(call, cast(GrpcUpstream, upstream), request, to.timeout)
    with passing_to(last) as upstream:
        return await _send(call, cast(GrpcUpstream, upstream), request, to.timeout)


def renamed(message: Part, to: Destination) -> bytes:
    """Of a field that stands twice, protobuf takes the last."""
    name, version = wire.sized_field(_NAME, [to.model.encode()]), wire.sized_field(_VERSION, [to.version.encode()])
    return b"".join([message, *name, *version])


def headers_for(call: Call, upstream: GrpcUpstream) -> list[tuple[str, Any]]:
    own = call.context.invocation_metadata()
    kept = [(name, value) for name, value in own if name not in _NOT_SENT_ON and not name.startswith("grpc-")]
    return [*upstream.channels.headers, *kept]


def status_of(call: Call, error: Any) -> UpstreamStatusError:
    """The upstream's refusal, to be sent on as it is."""
    call.trailers = _own_trailers(error.trailing_metadata())
    return UpstreamStatusError.of(error.code(), error.details() or "")


async def _send(call: Call, upstream: GrpcUpstream, request: bytes, timeout: float | None) -> bytes:
    seconds = min(filter(None, (timeout, call.context.time_remaining())), default=None)
    try:
        async with upstream.channels.using() as channel:
            sent = channel.unary_unary(f"/{SERVICE}/{call.method}")(
                request, metadata=headers_for(call, upstream), timeout=seconds
            )
            reply: bytes = await sent
            call.trailers = _own_trailers(await sent.trailing_metadata())
    except grpc.RpcError as error:
        if upstream.is_past_our_limit(error):
            raise TooLarge(f"{REPLY} is past the limit of {upstream.largest_reply} bytes") from None
        raise status_of(call, error) from None
    upstream.heap.note_message(len(reply))
    call.drop(2 * len(call.body))
    call.claim.may_overdraw = True  # It is here already, and only sending it sets it free.
    await call.hold(2 * len(reply), REPLY)
    return reply


def _own_trailers(trailers: Any) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in trailers or () if name != "x-request-id"]
