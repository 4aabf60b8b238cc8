import json
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

from tests.support.server import Server, padded_array, wait_until
from tests.support.wire import Connection, chunked, head, pad_case, request

MIB = 1 << 20


@pytest.mark.parametrize("framing", ["sized", "chunked"])
def test_a_hundred_large_requests_at_once(framing):
    body, expected = pad_case(0, 6 * MIB)
    data = request(body) if framing == "sized" else head() + chunked(body, MIB)

    def call(_):
        with Connection(server) as connection:
            response = connection.ask(data)
        assert response.status == 503 or np.array_equal(padded_array(response.body), expected)
        return response.status

    with Server("--max-inflight-bytes", 64 * MIB, "--queue-timeout", 60) as server, ThreadPoolExecutor(100) as clients:
        before = server.rss
        statuses = clients.map(call, range(100))
        assert server.http.get("/health").status_code == 200
        assert list(statuses).count(200) >= 50
        assert server.peak_rss - before <= 1.5 * 64 * MIB


def test_memory_is_the_body_and_the_reply():
    body, expected = pad_case(0, 100 * MIB)
    with Server("--queue-timeout", 0) as server, Connection(server) as connection:
        before = server.rss
        assert np.array_equal(padded_array(connection.ask(request(body)).body), expected)
        assert server.peak_rss - before < len(body) + expected.nbytes + 16 * MIB
        wait_until(lambda: server.rss - before < 16 * MIB)


def test_new_shapes_do_not_pile_up():
    def send(lengths):
        for length in lengths:
            tensor = {"dtype": "uint8", "shape": [length, 3], "data": bytes(3 * length)}
            assert connection.ask(request(msgpack.packb({"tensor": tensor, "paddings": 1}))).status == 200

    with Server() as server, Connection(server) as connection:
        send(range(1000))
        before = server.rss
        send(range(1000, 6000))
        assert server.rss - before < 8 * MIB


@pytest.fixture(scope="module")
def tight():
    with Server("--max-inflight-bytes", 40 * MIB, "--stall-timeout", 1) as server:
        yield server
        assert "Traceback" not in server.log


def hold_the_budget(server, body):
    holder = Connection(server)
    holder.send(head(length=len(body)))
    wait_until(lambda: server.metric("padserve_inflight_bytes") > 0)
    return holder


def test_a_refusal_can_be_read_by_a_client_that_sends_all_first():
    body, expected = pad_case(1, 15 * MIB)
    with (
        Server("--max-inflight-bytes", 40 * MIB, "--queue-timeout", 2) as server,
        hold_the_budget(server, body) as holder,
        Connection(server) as late,
        ThreadPoolExecutor(1) as thread,
    ):
        refusal = thread.submit(late.ask, request(body))
        wait_until(lambda: server.metric("padserve_queue_depth") == 1)
        with Connection(server) as small:
            assert small.ask(request(pad_case(2, 3000)[0])).status == 200
        assert (refusal.result().status, refusal.result().headers["retry-after"]) == (503, "1")
        assert np.array_equal(padded_array(holder.ask(body).body), expected)


def test_waiting_is_no_stall():
    body, expected = pad_case(1, 15 * MIB)
    with (
        Server("--max-inflight-bytes", 40 * MIB, "--stall-timeout", 1) as server,
        hold_the_budget(server, body) as holder,
        Connection(server) as late,
        ThreadPoolExecutor(1) as thread,
    ):
        reply = thread.submit(late.ask, request(body))
        for byte in body[:20]:
            holder.send(bytes([byte]))
            time.sleep(0.1)
        assert not reply.done()
        holder.close()
        assert np.array_equal(padded_array(reply.result().body), expected)


@pytest.mark.parametrize(
    "data", [head(length=MIB) + b"abc", head() + b"3\r\nabc\r\n", head()[:30]], ids=["sized", "chunked", "head"]
)
def test_a_stalled_upload(tight, data):
    with Connection(tight) as connection:
        response = connection.ask(data)
        assert (response.status, json.loads(response.body)["code"]) == (408, "timeout")
        assert connection.file.read() == b""
    assert tight.metric("padserve_inflight_bytes") == 0


def test_a_stalled_reader_gives_its_memory_back(tight):
    with Connection(tight, window=4096) as connection:
        connection.send(request(pad_case(3, 15 * MIB)[0]))
        assert connection.read_head()[0] == 200
        wait_until(lambda: tight.metric("padserve_inflight_bytes") == 0)
        wait_until(lambda: tight.metric("padserve_pooled_bytes") == 0)


def test_a_slow_reader_is_no_stall(tight):
    body, expected = pad_case(4, 15 * MIB)
    with Connection(tight, window=16384) as connection:
        connection.send(request(body))
        length, reply = int(connection.read_head()[1]["content-length"]), b""
        for _ in range(25):
            reply += connection.file.read(20_000)
            time.sleep(0.1)
        assert np.array_equal(padded_array(reply + connection.file.read(length - len(reply))), expected)
