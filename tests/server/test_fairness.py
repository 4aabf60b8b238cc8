"""Slow and heavy clients. With a queue timeout of 2 s, a request that had to wait any longer would be a 503."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from deploy.load import slow
from tests.support.needs import need_program
from tests.support.server import Server, padded_array, wait_until
from tests.support.wire import Connection, head, pad_case, request

MIB = 1 << 20
GONE = 'padserve_requests_total{route="/v1/pad",status="499"}'


@pytest.fixture(scope="module")
def impatient():
    with Server("--queue-timeout", 2, prefix=[need_program("prlimit"), f"--data={2500 * MIB}"]) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.mark.parametrize("name", slow.CROWDS)
def test_others_are_served_beside(impatient, name):
    seen = slow.observe(impatient, slow.CROWDS[name], 3)
    assert seen.probe_outcomes == {"right"}
    # A crowd may be past the budget, and on a busy machine its last members then wait too long.
    assert seen.crowd_outcomes - {"status 503"} in ({"right"}, {"left"})
    assert impatient.peak_rss <= 1.5 * slow.BUDGET
    wait_until(lambda: impatient.metric("padserve_inflight_bytes") == 0, 5)


def long_job(size=20_000_000):
    layers = [{"paddings": [[0, size]], "mode": "wrap"}]
    layers += [{"paddings": 1, "mode": ("reflect", "wrap")[index % 2]} for index in range(15)]
    body = json.dumps(
        {"tensor": {"dtype": "uint8", "shape": [2], "data": "AQI="}, "layers": layers, "backend": "reference"}
    )
    return head(length=len(body), content_type="application/json") + body.encode()


def test_long_jobs_delay_neither_short_ones_nor_decoding_and_end_with_their_clients(impatient):
    clients = [Connection(impatient) for _ in range(4)]
    for client in clients:
        client.send(long_job(60_000_000))
    wait_until(lambda: impatient.metric("padserve_requests_in_progress") == 4)
    body, expected = pad_case(0, 6 * MIB)
    with Connection(impatient) as other:
        assert np.array_equal(padded_array(other.ask(request(body)).body), expected)
    pads = impatient.metric("padserve_pads_total")
    for client in clients:
        client.close()
    wait_until(lambda: impatient.metric("padserve_inflight_bytes") == 0, 5)
    assert impatient.metric("padserve_pads_total") == pads


@pytest.mark.parametrize("sent", [0, 100_000])
def test_a_request_that_waits_unread_is_dropped_with_its_client(sent):
    body = pad_case(0, 15 * MIB)[0]
    with Server("--max-inflight-bytes", 40 * MIB, "--queue-timeout", 60) as server, Connection(server) as holder:
        holder.send(head(length=len(body)))
        wait_until(lambda: server.metric("padserve_inflight_bytes"))
        with Connection(server) as waiter:
            waiter.send(head(length=len(body)) + body[: sent // 2])
            wait_until(lambda: server.metric("padserve_queue_depth") == 1)
        wait_until(lambda: server.metric("padserve_queue_depth") == 0, 5)
        assert server.metric(GONE) == 1


@pytest.mark.parametrize("chunked", [False, True])
def test_uploads_that_together_pass_the_budget_all_finish(chunked):
    def upload(_):
        return slow.upload(server.port, threading.Event(), 3 * MIB, 2 * MIB, chunked=chunked)

    with Server("--max-inflight-bytes", 64 * MIB, "--queue-timeout", 20) as server, ThreadPoolExecutor(30) as threads:
        before = server.rss
        assert set(threads.map(upload, range(30))) == {"right"}
        assert server.peak_rss - before <= 1.5 * 64 * MIB


def test_idle_connections_give_way_at_the_descriptor_limit():
    with Server(prefix=[need_program("prlimit"), "--nofile=64:200"]) as server:
        assert (
            "200" in next(line for line in server._proc("limits").read_text().splitlines() if "open files" in line)[:40]
        )
        body, expected = pad_case(0, 1000)
        with Connection(server) as uploading:
            uploading.send(head(length=len(body)))
            wait_until(lambda: server.metric("padserve_requests_in_progress") == 1)
            idle = [Connection(server) for _ in range(600)]
            with Connection(server) as newcomer:
                assert newcomer.ask(b"GET /metrics HTTP/1.1\r\n\r\n").status == 200
            assert np.array_equal(padded_array(uploading.ask(body).body), expected)
        assert idle[0].file.read() == b""
        assert idle[-1].ask(request(body)).status == 200
        for connection in idle:
            connection.close()
