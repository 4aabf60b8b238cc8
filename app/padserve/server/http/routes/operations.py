"""Health and metrics."""

from padserve import __version__
from padserve.core.schema import MAX_RANK
from padserve.errors import Overloaded
from padserve.formats.payloads import MAX_LIST_ELEMENTS, MAX_TENSORS
from padserve.formats.schemas import replies
from padserve.formats.schemas.requests import MAX_LAYERS, MAX_NAME_LENGTH
from padserve.server.http.endpoint import Endpoint
from padserve.server.http.exchange import Exchange, Reply, refusal

_SET_LIMITS = ("max_body_bytes", "max_output_bytes", "max_inflight_bytes", "queue_timeout", "stall_timeout")
_FIXED_LIMITS = {
    "max_layers": MAX_LAYERS,
    "max_collate_tensors": MAX_TENSORS,
    "max_list_elements": MAX_LIST_ELEMENTS,
    "max_name_length": MAX_NAME_LENGTH,
    "max_rank": MAX_RANK,
}


def readiness(exchange: Exchange, reply: Reply) -> Reply:
    """A probe's 503 is an answer, so it is not raised, which would count it as a refusal for overload."""
    state = exchange.service.state
    return reply if state == "ok" else refusal(Overloaded(f"the server is {state}"))


async def health(exchange: Exchange) -> Reply:
    """200 while the process serves, with its limits and the state of each backend."""
    service = exchange.service
    return exchange.reply(
        {
            "status": service.state,
            "version": __version__,
            "limits": {name: getattr(service.settings, name) for name in _SET_LIMITS} | _FIXED_LIMITS,
            "backends": [status._asdict() for status in service.registry.statuses()],
        }
    )


async def ready(exchange: Exchange) -> Reply:
    """200 once every backend has passed or failed its self-test; 503 before that, and while draining."""
    return readiness(exchange, exchange.reply({"status": "ready"}))


async def metrics(exchange: Exchange) -> Reply:
    """Prometheus text, summed over the server's workers."""
    from prometheus_client import generate_latest

    text = generate_latest(exchange.repository)
    return Reply([text], [(b"content-type", b"text/plain; version=0.0.4; charset=utf-8")])


_TEXT = {
    "responses": {"200": {"description": "The metrics", "content": {"text/plain": {"schema": {"type": "string"}}}}}
}
ENDPOINTS = [
    Endpoint("GET", "/health", health, "Liveness, limits and backends", is_open=True, reply=replies.HealthReply),
    Endpoint("GET", "/health/ready", ready, "Readiness", is_open=True, reply=replies.ReadyReply),
    Endpoint("GET", "/metrics", metrics, "Metrics", openapi=_TEXT),
]
