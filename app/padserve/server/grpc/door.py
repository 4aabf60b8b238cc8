"""Takes a gRPC call to its method under a ticket of the service. The server runs in the service's event loop."""

import asyncio
import logging
from functools import partial
from typing import Any

import grpc

from padserve.errors import MalformedBody, PadError
from padserve.formats.grpc.messages import MAX_MESSAGE_BYTES
from padserve.repository.served import Repository
from padserve.server.grpc.call import Call
from padserve.server.grpc.departure import Departure
from padserve.server.grpc.intake import Intake, NoMessageError
from padserve.server.grpc.listening import ROUTES, cannot_listen
from padserve.server.grpc.methods import METHODS, Method
from padserve.server.grpc.statuses import UpstreamStatusError, send_refusal
from padserve.service.metrics import CLIENT_GONE
from padserve.service.ticket import NO_BODY, forget_frames

_SPARE_BYTES = 4 << 20
"""A message this little past the limit is read, so that its refusal has a sentence and is counted."""
_STOP_SECONDS = 1.0
"""How long calls get to end as the door closes. It is short, since the drain has waited for them already."""


class Door:
    def __init__(self, repository: Repository) -> None:
        self._repository, self._service = repository, repository.service
        self._intake, self._stream_intake = Intake(self._service), Intake(self._service, is_for_streams=True)
        handlers = [self._handler(name, method) for name, method in METHODS.items()]
        self._server = grpc.aio.server(handlers=handlers, options=list(self._options().items()))
        self._departure = Departure(self._service, self._server)

    def _handler(self, name: str, method: Method) -> Any:
        """Every request is taken as a stream, so that the handler can refuse or delay a message before it is read."""
        kind = grpc.stream_stream_rpc_method_handler if method.is_stream else grpc.stream_unary_rpc_method_handler
        service = ROUTES[name].split("/")[1]
        return grpc.method_handlers_generic_handler(service, {name: kind(partial(self._serve, name, method))})

    def _options(self) -> dict[str, int]:
        settings = self._service.settings
        largest = min(settings.max_body_bytes, settings.max_inflight_bytes)
        half_a_stall = min(max(int(500 * settings.stall_timeout), 500), 2**30)
        return {
            "grpc.so_reuseport": int(settings.workers > 1),
            "grpc.max_receive_message_length": min(largest + _SPARE_BYTES, MAX_MESSAGE_BYTES),
            # Left to itself, gRPC widens the windows until it holds whole messages that nobody has asked for.
            "grpc.http2.bdp_probe": 0,
            "grpc.http2.lookahead_bytes": self._intake.window,
            # Pings find a client that has frozen with a reply unread.
            "grpc.keepalive_time_ms": half_a_stall,
            "grpc.keepalive_timeout_ms": half_a_stall,
            "grpc.http2.ping_timeout_ms": half_a_stall,
            "grpc.http2.max_pings_without_data": 0,
            "grpc.http2.max_ping_strikes": 0,
            # By default gRPC cancels some calls once a thousand wait for Python to take them up.
            "grpc.server.max_pending_requests": 4096,
            "grpc.server.max_pending_requests_hard_limit": 8192,
        }

    async def open(self) -> None:
        settings = self._service.settings
        address = f"{f'[{settings.host}]' if ':' in settings.host else settings.host}:{settings.grpc_port}"
        try:
            if settings.tls_cert:
                pair = (settings.tls_key or settings.tls_cert).read_bytes(), settings.tls_cert.read_bytes()
                self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            else:
                self._server.add_insecure_port(address)
        except RuntimeError:
            raise cannot_listen(settings, "it is taken, or gRPC cannot use the certificate") from None
        await self._server.start()
        self._leaving = asyncio.create_task(self._departure.follow_the_drain())

    async def close(self) -> None:
        await self._departure.stop(_STOP_SECONDS)
        self._leaving.cancel()

    async def _serve(self, name: str, method: Method, _: object, context: Any) -> bytes | None:
        """gRPC cancels the task when the client leaves. The same task sends the reply, so its end closes the ticket."""
        intake = self._stream_intake if method.is_stream else self._intake
        call, service, route = Call(self._repository, intake, name, context), self._service, ROUTES[name]
        status, size = CLIENT_GONE, 0
        self._departure.calls += 1

        def close(task: asyncio.Task[Any]) -> None:
            call.close(route, CLIENT_GONE if task.cancelling() else status, size, "POST", route)

        asyncio.current_task().add_done_callback(close)  # type: ignore[union-attr]
        try:
            if service.has_key and not method.is_open:
                service.check_key(call.headers.get("authorization", "").encode())
            if method.is_work:
                call.admit_work()
            if method.has_request:
                await intake.read(call, context)
            reply = await method.handle(call)
            status, size = 200, len(reply or b"")
            call.keep_only(2 * size)  # gRPC sends from a copy.
            self._intake.make_room(size)
            context.set_trailing_metadata([("x-request-id", call.request_id.decode()), *call.trailers])
        except NoMessageError:
            error: PadError = MalformedBody("the call ended without a message")
        except UpstreamStatusError as passed:
            forget_frames(error := passed)
            status = passed.counted_status
        except asyncio.CancelledError as cancelled:
            forget_frames(cancelled)
            raise
        except Exception as caught:
            error = call.refuse(caught)
            status = error.status
        else:
            return reply
        finally:
            call.body = NO_BODY
        await send_refusal(context, call, error, [*call.trailers, *self._departure.trailers_of_a_refusal()])
        return None if method.is_stream else b""


def _is_not_a_client_leaving(record: logging.LogRecord) -> bool:
    """gRPC logs an error, with a traceback, for each reply that it can no longer send."""
    return not record.getMessage().startswith("ExecuteBatchError")


logging.getLogger("grpc._cython.cygrpc").addFilter(_is_not_a_client_leaving)
