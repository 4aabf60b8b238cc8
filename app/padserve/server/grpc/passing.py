"""Passes a gRPC call on to the server behind padserve, and its reply back."""

from functools import partial
from typing import Any, cast

import grpc

from padserve.errors import Overloaded, PadError, TooLarge
from padserve.formats.grpc import wire
from padserve.formats.grpc.envelope import sequence_of
from padserve.formats.grpc.messages import SERVICE
from padserve.gateway.upstreams.base import REPLY, BusyError, says_not_ready
from padserve.gateway.upstreams.grpc import GrpcUpstream
from padserve.gateway.upstreams.headers import for_grpc, passed_headers
from padserve.gateway.upstreams.passing import Attempt, Destination, no_progress
from padserve.server.grpc.call import Call
from padserve.server.grpc.statuses import UpstreamStatusError
from padserve.service.budget import Share
from padserve.service.ticket import Ticket

_Code = grpc.StatusCode
_NAME, _VERSION = 1, 2


async def pass_through(call: Call, to: Destination, is_renamed: bool = False, sequence_id: object = None) -> bytes:
    """`is_renamed` is for a gateway model, whose upstream may have another name and version for it."""
    is_inference = call.method == "ModelInfer"
    if is_inference:
        admit(call, call.repository.share_of(to.model))
        sequence_id = sequence_id or sequence_of(call.body)
    request = await message_to_send(call, to if is_renamed else None)
    return await to.pass_on(partial(_send, call, request), is_inference, sequence_id)


def admit(ticket: Ticket, share: Share) -> None:
    """A message's model is known only once it has been read. It is then refused if that model has its share."""
    ticket.claim.count_in(share)
    budget, own = ticket.service.budget, ticket.claim.size
    if ticket.claim.share and ticket.claim.share.held - own > max(budget.limit - budget.held + own, 0):
        raise Overloaded("the server is full of requests that wait for this model's upstream")


async def message_to_send(ticket: Ticket, renamed: Destination | None) -> bytes:
    """The ticket's body, readdressed if `renamed`. gRPC sends from a copy of it, which the ticket then holds too."""
    await ticket.hold(len(ticket.body))
    if renamed:  # Of a field that stands twice, protobuf takes the last.
        name = wire.sized_field(_NAME, [renamed.model.encode()])
        version = wire.sized_field(_VERSION, [renamed.version.encode()])
        await ticket.hold(len(ticket.body))
        return await ticket.copy(len(ticket.body), partial(b"".join, [ticket.body, *name, *version]))
    return cast(bytes, ticket.body.obj)


def metadata_for(call: Call, upstream: GrpcUpstream) -> list[tuple[str, Any]]:
    pairs = passed_headers(call.context.invocation_metadata())
    own = [pair for pair in pairs if not pair[0].startswith(("grpc-", "user-agent", "content-type"))]
    return [*upstream.passing_channels.headers, *for_grpc(own)]


def refusal_of(call: Call, upstream: GrpcUpstream, error: Any) -> PadError:
    """The error for the client of a call that failed upstream. It keeps the upstream's status and trailers."""
    if upstream.is_past_our_limit(error):
        return TooLarge(f"{REPLY} is past the limit of {upstream.largest_reply} bytes")
    call.trailers = own_trailers(error.trailing_metadata())
    return UpstreamStatusError.of(error.code(), error.details() or "")


def own_trailers(trailers: Any) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in trailers or () if name != "x-request-id"]


async def _send(call: Call, request: bytes, attempt: Attempt) -> bytes:
    replica, is_inference = attempt.replica, call.method == "ModelInfer"
    upstream, remaining = cast(GrpcUpstream, replica.upstream), call.context.time_remaining()
    seconds = attempt.timeout if remaining is None else min(attempt.timeout, remaining)
    try:
        async with upstream.passing_channels.using() as channel:
            method = channel.unary_unary(f"/{SERVICE}/{call.method}")
            sent = method(request, metadata=metadata_for(call, upstream), timeout=seconds)
            reply: bytes = await sent
            call.trailers = own_trailers(await sent.trailing_metadata())
    except grpc.RpcError as error:
        if error.code() == _Code.DEADLINE_EXCEEDED and seconds == attempt.timeout:
            raise no_progress(seconds) from None
        if is_inference and error.code() in (_Code.INTERNAL, _Code.UNKNOWN, _Code.UNAVAILABLE):
            replica.note_failure()
        is_declined = error.code() in (_Code.NOT_FOUND, _Code.UNAVAILABLE) or says_not_ready(error.details() or "")
        if attempt.has_fallback and is_declined:
            raise BusyError("another replica may take it") from None
        raise refusal_of(call, upstream, error) from None
    if is_inference:
        replica.note_success()
    upstream.heap.note_message(len(reply))
    call.drop(len(call.body))
    call.claim.may_overdraw = True  # It is here already, and only sending it sets it free.
    await call.hold(2 * len(reply), REPLY)
    return reply
