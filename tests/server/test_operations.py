import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from padserve.server import Settings
from padserve.server.http.routes import ENDPOINTS
from padserve.server.run import warn_if_exposed
from tests.support.server import NO_OPENCL, Server, wait_until
from tests.support.wire import Connection, head, pad_case, request

KEY = "correct-horse"
REQUEST = {"tensor": {"dtype": "int32", "data": [987654]}, "paddings": 1}


@pytest.fixture(scope="module")
def keyed():
    with Server("--access-log", env={**NO_OPENCL, "PADSERVE_API_KEY": f"{KEY}\n"}) as server:
        yield server
        assert KEY not in server.log


def test_only_health_and_pages_are_open(keyed):
    paths = {endpoint.path.format(name="pad", version=1): endpoint.method for endpoint in ENDPOINTS}
    found = {path for path, method in paths.items() if keyed.http.request(method, path).status_code != 401}
    pages = {"/", "/docs", "/openapi.json", "/static/pad"}
    assert found == {"/health", "/health/ready", "/v2/health/live", "/v2/health/ready", *pages}


@pytest.mark.parametrize(
    ("header", "status"),
    [(f"Bearer {KEY}", 200), (f"bearer  {KEY}", 200), (KEY, 401), (f"Bearer {KEY}x", 401), ("Bearer \xe9", 401)],
)
def test_the_key_also_guards_a_remembered_request(keyed, header, status):
    body = pad_case(0, 100)[0]
    with Connection(keyed) as connection:
        assert [connection.ask(request(body, f"Authorization: Bearer {KEY}")).status for _ in range(2)] == [200, 200]
        assert connection.ask(request(body, f"Authorization: {header}")).status == status


def test_the_key_is_checked_before_the_body_is_read(keyed):
    with Connection(keyed) as connection:
        assert connection.ask(head(length=10**8)).headers["www-authenticate"] == "Bearer"


def test_logs_are_json_with_a_request_id_and_no_data(keyed):
    headers = {"authorization": f"Bearer {KEY}", "x-request-id": "trace-1"}
    assert keyed.http.post("/v1/pad", json=REQUEST, headers=headers).headers["x-request-id"] == "trace-1"
    refused = keyed.http.post("/v1/pad", json=REQUEST | {'"\n': 1}, headers=headers | {"x-request-id": "<b> x"})
    wait_until(lambda: refused.headers["x-request-id"] in keyed.log)
    entries = {entry.get("request_id"): entry for entry in map(json.loads, keyed.log.splitlines())}
    assert entries["trace-1"]["status"] == 200
    assert entries[refused.headers["x-request-id"]]["code"] == "invalid_request"
    assert "987654" not in keyed.log


def test_serving_beyond_loopback_without_a_key_warns(caplog):
    for settings in ({}, {"host": "::1"}, {"host": "0.0.0.0", "api_key": KEY}):
        warn_if_exposed(Settings(**settings))
    assert not caplog.text
    warn_if_exposed(Settings(host="0.0.0.0"))
    assert "no key" in caplog.text


def test_metrics_count_and_no_client_adds_a_series():
    def samples():
        families = text_string_to_metric_families(server.http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    with Server() as server:
        server.http.get("/absent"), server.http.get("/v2/models/absent")
        before = samples()
        body = pad_case(0, 1000)[0]
        with Connection(server) as connection:
            for number in range(5):
                connection.ask(request(body))
                server.http.get(f"/absent/{number}"), server.http.get(f"/v2/models/{number}")
        after = samples()
    assert after.keys() == before.keys()
    grown = {key: after[key] - before[key] for key in after}
    assert grown["padserve_requests_total", "/v1/pad", "200"] == grown["padserve_pads_total", "cpu"] == 5
    assert grown["padserve_stage_seconds_count", "kernel"] == 5
    assert grown["padserve_errors_total", "not_found"] == 10
    assert grown["padserve_received_bytes_total",] == 5 * len(body)
    assert (after["padserve_backend_up", "cpu"], after["padserve_backend_up", "opencl"]) == (1, 0)


def test_a_refusal_by_the_protocol_has_an_id_and_is_counted(server):
    before = server.metric('padserve_errors_total{code="malformed_body"}')
    with Connection(server) as connection:
        request_id = connection.ask(b"\x16\x03\x01 hello\r\n\r\n").headers["x-request-id"]
        wait_until(lambda: request_id in server.log)
    with Connection(server) as connection:
        assert (
            connection.ask(head("/v1/pad", 1, "X-Request-Id: mine", "A: 1", "B\0: 1")).headers["x-request-id"] == "mine"
        )
    assert server.metric('padserve_errors_total{code="malformed_body"}') == before + 2


def test_a_probe_is_no_overload():
    with Server() as server, Connection(server) as under_way:
        under_way.send(head(length=10))
        wait_until(lambda: server.metric("padserve_requests_in_progress"))
        server.process.terminate()
        wait_until(lambda: server.readiness() == 503)
        for path in ("/health/ready", "/v2/health/ready", "/v2/models/pad/ready"):
            assert server.http.get(path).json()["code"] == "overloaded"
        assert server.metric("padserve_errors_total") == 0


def test_a_final_slash_is_no_redirect_to_another_scheme(server):
    assert server.http.post("/v1/pad/", json=REQUEST).json()["tensor"]["data"] == [0, 987654, 0]
    assert server.http.get("/v2/models/pad/").json()["name"] == "pad"
    assert server.http.get("/docs/").headers["location"] == "../docs"
