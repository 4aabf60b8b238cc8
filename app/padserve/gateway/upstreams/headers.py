"""Which of a client's headers go on to an upstream, and how each transport carries them.

A value is the client's bytes read as Latin-1. That of a gRPC name that ends in `-bin` is base64, as it is on the wire.
"""

import base64
import re
from collections.abc import Collection, Iterable

from padserve.errors import InvalidRequest

Pairs = Iterable[tuple[str, str | bytes]]

_OF_ONE_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "content-length"),
    *("proxy-authorization", "proxy-authenticate", "proxy-connection", "http2-settings"),
}
_NEVER_SENT_ON = {
    *("host", "authorization", "cookie"),
    # A proxy in front of the upstream might take these for another route.
    *("x-original-url", "x-rewrite-url", "x-http-method-override", "x-http-method", "x-method-override"),
}
_NOT_COUNTED = {
    # HTTP's own, and the protocol's.
    *("accept", "accept-charset", "accept-encoding", "user-agent", "date", "origin", "referer", "range", "priority"),
    *("cache-control", "pragma", "dnt", "max-forwards", "upgrade-insecure-requests", "inference-header-content-length"),
    # Tracing.
    *("traceparent", "tracestate", "baggage", "b3", "uber-trace-id", "sentry-trace", "newrelic", "sw8"),
    *("x-amzn-trace-id", "x-cloud-trace-context", "x-ot-span-context", "x-client-trace-id", "elastic-apm-traceparent"),
    # Request ids.
    *("x-request-id", "request-id", "x-correlation-id", "correlation-id", "x-amzn-requestid", "idempotency-key"),
    # Proxies.
    *("forwarded", "via", "x-real-ip", "true-client-ip", "x-request-start", "x-queue-start", "cdn-loop", "x-scheme"),
    *("x-original-forwarded-for", "x-amz-cf-id", "k-proxy-request"),
}
_NOT_COUNTED_PREFIXES = (
    *(":", "grpc-", "content-", "if-", "sec-", "x-b3-", "x-datadog-", "ot-tracer-", "uberctx-"),
    *("x-forwarded-", "x-envoy-", "l5d-", "cf-", "x-azure-", "knative-serving-"),
)
_GRPC_NAME, _GRPC_VALUE = re.compile(r"[0-9a-z_.-]+"), re.compile(r"[ -~]*")


def end_to_end(pairs: Pairs) -> list[tuple[str, str]]:
    """Without those that concern one connection, which includes any that `Connection` names. Names are lower case."""
    texts = [(name, value if isinstance(value, str) else base64.b64encode(value).decode()) for name, value in pairs]
    named = {each.strip().lower() for name, value in texts if name == "connection" for each in value.split(",")}
    return [(name, value) for name, value in texts if name not in _OF_ONE_HOP and name not in named]


def passed_headers(pairs: Pairs) -> list[tuple[str, str]]:
    """Those of a request that passes through. The client's key and cookies are for padserve alone."""
    return [(name, value) for name, value in end_to_end(pairs) if name not in _NEVER_SENT_ON]


def counted_headers(pairs: Pairs, ignored: Collection[str]) -> dict[str, str]:
    """Those that a model may read, so that requests share a batch only if they agree in them."""
    counted: dict[str, str] = {}
    for name, value in passed_headers(pairs):
        if name not in _NOT_COUNTED and name not in ignored and not name.startswith(_NOT_COUNTED_PREFIXES):
            counted[name] = f"{counted[name]}, {value}" if name in counted else value
    return counted


def for_http(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """aiohttp writes a value as UTF-8, so it is given the text that has the client's bytes."""
    headers = []
    for name, value in pairs:
        try:
            headers.append((name, value.encode("latin-1").decode()))
        except UnicodeError:
            raise _cannot_send(name, "its value is not UTF-8") from None
    return headers


def for_grpc(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str | bytes]]:
    metadata: list[tuple[str, str | bytes]] = []
    for name, value in pairs:
        if not _GRPC_NAME.fullmatch(name) or not _GRPC_VALUE.fullmatch(value):
            raise _cannot_send(name, "gRPC takes only printable ASCII, under a name of letters, digits and _.-")
        if not name.endswith("-bin"):
            metadata.append((name, value))
            continue
        try:
            metadata += [(name, base64.b64decode(each + "==")) for each in value.split(",")]
        except ValueError:
            raise _cannot_send(name, "gRPC takes only base64 under a name that ends in -bin") from None
    return metadata


def _cannot_send(name: str, cause: str) -> InvalidRequest:
    return InvalidRequest(f"the header {name[:80]!r} cannot be sent on to the upstream: {cause}")
