"""The shipped nginx.conf never sends a step of a sequence twice, and still retries what it safely can."""

import gzip
import json

import httpx
import pytest

from deploy.load.processes import nginx_before
from tests.support.needs import need_program
from tests.support.server import free_port
from tests.support.upstream import MockUpstream

STEP, PLAIN = (json.dumps({"parameters": parameters}).encode() for parameters in ({"sequence_id": 7}, {}))


@pytest.mark.parametrize(
    ("path", "body", "first_fault", "status", "deliveries"),
    [
        ("/v2/models/m/infer", STEP, "hangs up", 502, 1),
        ("/v1/infer/m", STEP, "hangs up", 502, 1),
        ("/v2/models/m/versions/2/generate", STEP + bytes(3 << 20), "hangs up", 502, 1),
        ("/v2/models/m/infer", gzip.compress(STEP * 9), "hangs up", 502, 1),
        ("/v2/models/m/infer", PLAIN, "hangs up", 200, 2),
        ("/v2/models/m/infer", STEP, "refuses", 200, 2),
        ("/v2/models/m/infer", STEP, "is gone", 200, 1),
        ("/v2/models/m/infer", STEP, "all are gone", 503, 0),
    ],
    ids=range(8),
)
def test_what_goes_to_a_second_replica(tmp_path, path, body, first_fault, status, deliveries):
    bodies = []

    def answer(handler):
        if handler.command == "GET":
            return handler.answer(200, {})
        bodies.append(handler.read_body())
        handler.close_connection = True
        if len(bodies) > 1 or first_fault != "hangs up":
            handler.answer(503 if (first_fault, len(bodies)) == ("refuses", 1) else 200, {}, {"Connection": "close"})

    with MockUpstream() as first, MockUpstream() as second:
        first.other = second.other = answer
        ports = [free_port() if first_fault == "is gone" else first.port, second.port]
        with nginx_before(ports, need_program("nginx"), tmp_path / "log") as proxy:
            if first_fault == "all are gone":
                first.stop()
                second.stop()
            headers = {"content-encoding": "gzip"} if body.startswith(b"\x1f") else {}
            reply = httpx.post(proxy.url + path, content=body, headers=headers, trust_env=False)
            assert (reply.status_code, bodies == [body] * deliveries) == (status, True), proxy.log
