"""What padserve does not answer goes to `--upstream` unchanged, over HTTP."""

import gzip
import hashlib
import json
import threading

import httpx
import numpy as np
import pytest

from tests.support import wire
from tests.support.server import Server, wait_until
from tests.support.upstream import MockUpstream, Model, pack

MIB = 1 << 20
KEY = {"authorization": "Bearer ours"}
X = {"name": "x", "datatype": "INT64", "shape": [1, 1], "data": [4]}


def mirror(handler):
    """Says what it was sent."""
    body = handler.read_body()
    seen = {"method": handler.command, "path": handler.path, "digest": hashlib.md5(body).hexdigest()}
    handler.answer(
        418, seen | {"headers": {name.lower(): value for name, value in handler.headers.items()}}, {"X-Own": "1"}
    )


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "batched.toml").write_text('upstream.model = "double"')
    (folder / "fitted.toml").write_text('upstream.model = "double"\ninputs.x = { axes = 1, fit = { multiple = 2 } }')
    with MockUpstream(double=Model(lambda x: {"y": 2 * x}, {"x": ("INT64", [-1, 1])})) as mock:
        flags = [
            "--upstream",
            mock.url,
            "--upstream-api-key",
            "theirs",
            "--api-key",
            "ours",
            "--max-body-bytes",
            80 * MIB,
        ]
        with Server("--models", folder, *flags, client={"headers": KEY}) as server:
            yield mock, server
            assert ("Traceback" in server.log, "theirs" in server.log) == (False, False)


@pytest.fixture
def upstream(pair):
    mock, server = pair
    mock.other = mirror
    mock.batches.clear()
    yield mock
    wait_until(lambda: server.metric("padserve_inflight_bytes") == server.metric("padserve_requests_in_progress") == 0)


@pytest.mark.parametrize("path", ["", "/ready", "/config", "/versions/3"])
def test_a_model_with_no_file_is_described_by_the_upstream(gateway, upstream, path):
    ours, theirs = (httpx.get(f"{url}/v2/models/double{path}", headers=KEY) for url in (gateway.url, upstream.url))
    assert (ours.status_code, ours.content) == (theirs.status_code, theirs.content)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/v2/models/other/infer"),
        ("POST", "/v2/models/other%20one/versions/2/infer?a=b%20c"),
        ("POST", "/v2/models/other/generate"),
        ("POST", "/v2/models/other/versions/1/generate_stream"),
        ("POST", "/v2/repository/index"),
        ("POST", "/v2/models/other/infer_stream"),
        ("GET", "/v2/models"),
        ("GET", "/v2/models/stats"),
        ("GET", "/v2/models/other/stats"),
    ],
)
def test_a_request_and_its_reply_pass_unchanged(gateway, method, path):
    body, headers = (
        gzip.compress(b"anything") * (method == "POST"),
        {"content-encoding": "gzip", "x-tenant": "a", "cookie": "b=c"},
    )
    reply = gateway.http.request(method, path, content=body or None, headers=headers)
    seen = reply.json()
    assert (reply.status_code, reply.headers["x-own"], "x-request-id" in reply.headers) == (418, "1", True)
    assert (seen["method"], seen["path"], seen["digest"]) == (method, path, hashlib.md5(body).hexdigest())
    assert [seen["headers"].get(name) for name in (*headers, "authorization")] == ["gzip", "a", None, "Bearer theirs"]


def test_a_header_keeps_its_bytes_and_those_of_one_hop_stay_behind(gateway, upstream):
    upstream.other = lambda handler: handler.answer(200, dict(handler.headers), {"Connection": "x-b", "X-B": "1"})
    reply = gateway.http.get("/v2/models/stats", headers={"x-name": "Zoë".encode(), "connection": "X-A", "x-a": "1"})
    assert reply.json()["x-name"].encode("latin-1") == "Zoë".encode()
    assert ("x-a" in reply.json(), "x-b" in reply.headers) == (False, False)


def test_a_file_with_no_url_uses_the_upstream_and_its_key(gateway, upstream):
    assert gateway.http.post("/v2/models/batched/infer", json={"inputs": [X]}).json()["outputs"][0]["data"] == [8]
    assert upstream.batches[0].headers["authorization"] == "Bearer theirs"
    assert gateway.http.get("/v2/models/batched/stats").json()["path"] == "/v2/models/double/stats"


@pytest.mark.parametrize(
    "more", [{"outputs": [{"name": "y", "parameters": {"classification": 2}}]}, {"parameters": {"sequence_id": "a"}}]
)
def test_a_request_that_cannot_be_batched_passes_to_its_models_upstream(gateway, upstream, more):
    body, headers = gzip.compress(json.dumps(request := {"inputs": [X], **more}).encode()), {"content-encoding": "gzip"}
    reply = gateway.http.post("/v2/models/batched/infer", content=body, headers=headers)
    assert (reply.status_code, [batch.document for batch in upstream.batches]) == (200, [request])


@pytest.mark.parametrize(
    "path",
    [
        "/v2/repository/models/double/load",
        "/v2/repository/models/double/unload/",
        "/v2/systemsharedmemory/region/a/register",
        "/v2/cudasharedmemory/unregister",
        "/v2/trace/setting",
        "/v2/models/double/trace/setting",
        "/v2/logging",
        "/v2/models/..%2Frepository%2Fmodels%2Fdouble%2Fload%3F/infer",
        "/v2/models/..%252Frepository%252Fmodels%252Fdouble%252Funload%23/infer",
        "/v2/models/double/versions/..%5C..%5C..%5Clogging/infer",
        "/v2/models/%2E%2E/versions/%2E%2E/infer",
        "/v2/models/double/../../repository/models/double/load",
    ],
)
def test_no_spelling_reaches_a_route_that_changes_the_server(gateway, upstream, path):
    with wire.Connection(gateway) as connection:
        headers = "Authorization: Bearer ours\r\nConnection: close\r\nContent-Length: 0"
        connection.send(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        reply = connection.socket.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 404")
    assert b"never passes on a route that changes the server" in reply or b"is not passed on" in reply


@pytest.mark.parametrize(("length", "status"), [(1, 422), (2, 418)])
def test_a_stream_passes_only_if_its_file_would_not_change_it(gateway, length, status):
    request = {"inputs": [X | {"shape": [1, length], "data": [4] * length}]}
    for route, body in (("infer_stream", request), ("generate", request), ("generate_stream", {"x": [4] * length})):
        reply = gateway.http.post(f"/v2/models/fitted/{route}", json=body)
        assert (reply.status_code, "a fit" in reply.text) == (status, status == 422)


def test_the_key_and_the_limit_apply(gateway, upstream):
    upstream.paths.clear()
    assert httpx.get(f"{gateway.url}/v2/models/stats").status_code == 401
    assert gateway.http.post("/v2/models/other/infer", content=bytes(81 * MIB)).status_code == 413
    assert not [path for path in upstream.paths if "stats" in path or "other" in path]
    assert gateway.http.post("/v2/models/other/infer", content=iter([bytes(MIB)] * 81)).status_code == 413


@pytest.mark.parametrize("is_chunked", [False, True])
def test_64_megabytes_stream_each_way_without_being_held(gateway, upstream, is_chunked):
    upstream.other = lambda handler: handler.answer(200, handler.read_body())
    body, before = np.random.default_rng(0).bytes(64 * MIB), gateway.forget_peak()
    reply = gateway.http.post("/v2/models/other/infer", content=iter([body]) if is_chunked else body)
    assert reply.content == body
    assert gateway.peak_rss - before < 16 * MIB


def events(release, has_ended):
    def answer(handler):
        handler.read_body()
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
        release.wait(20)
        handler.close_connection = True
        handler.wfile.write(b"5\r\nlast\n\r\n" + b"0\r\n\r\n" * has_ended)

    return answer


@pytest.mark.parametrize("has_ended", [True, False])
def test_events_come_as_they_are_sent_and_a_broken_stream_shows(gateway, upstream, has_ended):
    upstream.other = events(release := threading.Event(), has_ended)
    with gateway.http.stream("POST", "/v2/models/llm/generate_stream", content=b"{}", timeout=10) as reply:
        lines = reply.iter_lines()
        assert next(lines) == "first"
        release.set()
        if has_ended:
            assert list(lines) == ["last"]
        else:
            with pytest.raises(httpx.TransportError):
                list(lines)


def test_a_client_that_leaves_a_stream_ends_it(gateway, upstream):
    upstream.other = events(release := threading.Event(), True)
    with gateway.http.stream("POST", "/v2/models/llm/generate_stream", content=b"{}") as reply:
        next(reply.iter_lines())
    wait_until(lambda: gateway.metric("padserve_requests_in_progress") == 0, 5)
    release.set()


def test_with_no_upstream_a_passing_route_says_so(server):
    assert "--upstream" in server.http.post("/v2/repository/index").json()["error"]
    assert server.http.post("/v2/models/nothing/infer", content=pack({}, "inputs")[0]).status_code == 404
