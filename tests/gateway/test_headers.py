"""Which headers are part of a request, and how each transport carries them."""

import pytest

from padserve import InvalidRequest
from padserve.gateway.upstreams.headers import counted_headers, for_grpc, for_http

UTF_8 = "Zoë".encode().decode("latin-1")


def test_only_what_a_model_may_read_counts():
    own = ["host", "authorization", "cookie", "content-type", "accept", "user-agent", "grpc-timeout", "te"]
    known = ["traceparent", "x-b3-traceid", "x-request-id", "x-forwarded-for", "x-envoy-attempt-count", "via"]
    pairs = [(name, "1") for name in (*own, *known, "x-hop", "x-ignored", "x-scale", "accept-language")]
    pairs += [("connection", "close, X-Hop"), ("x-scale", "2"), ("x-key-bin", b"\xff\n")]
    assert counted_headers(pairs, ["x-ignored"]) == {"x-scale": "1, 2", "accept-language": "1", "x-key-bin": "/wo="}


def test_a_value_arrives_as_the_clients_bytes_or_is_refused_by_name():
    assert for_http([("x-name", UTF_8)]) == [("x-name", "Zoë")]
    assert for_grpc([("x-key-bin", "/wo=, /wo"), ("x-a", "b")]) == [*[("x-key-bin", b"\xff\n")] * 2, ("x-a", "b")]
    for convert, value in ((for_http, "\xeb"), (for_grpc, UTF_8)):
        with pytest.raises(InvalidRequest, match="'x-name' cannot be sent on"):
            convert([("x-name", value)])
