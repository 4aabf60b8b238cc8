"""The gRPC door under crowds, slow senders and clients that leave."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

from tests.support.grpc_calls import INFER, GrpcServer, held_back, outputs_of, pad_request, refusal_of
from tests.support.server import wait_until
from tests.support.wire import Connection, head

MIB = 1 << 20
BUDGET = 128 * MIB
SMALL = pad_request(np.array([5]))
GONE = f'padserve_requests_total{{route="{INFER}",status="499"}}'


@pytest.fixture(scope="module")
def shared():
    with GrpcServer("--max-inflight-bytes", BUDGET, "--queue-timeout", 60) as server:
        server.stub.ModelInfer(SMALL)
        server.at_rest = server.forget_peak()
        yield server


@pytest.fixture
def door(shared):
    yield shared
    wait_until(lambda: shared.metric("padserve_inflight_bytes") + shared.metric("padserve_requests_in_progress") == 0)
    assert shared.peak_rss - shared.at_rest <= 1.5 * BUDGET
    assert "Traceback" not in shared.log


@pytest.mark.parametrize(
    ("calls", "connections", "size", "typed"),
    [(60, 60, 6 * MIB, False), (60, 1, 6 * MIB, False), (10, 10, 28 * MIB, False), (12, 12, 4 * MIB, True)],
)
def test_a_crowd_of_large_calls(door, calls, connections, size, typed):
    request = pad_request(np.arange(size // 8) % 100, typed=typed)
    message = request.SerializeToString()
    expected = door.channel.unary_unary(INFER)(message)

    def is_answered(channel):
        call = channel.unary_unary(INFER).future(message)
        assert call.code() == grpc.StatusCode.UNAVAILABLE or call.result() == expected
        return call.code() == grpc.StatusCode.OK

    with ExitStack() as stack, ThreadPoolExecutor(calls) as clients:
        channels = [stack.enter_context(door.connect()) for _ in range(connections)]
        answered = clients.map(is_answered, channels * (calls // connections))
        assert door.http.get("/health").status_code == 200
        assert sum(answered) >= calls // 2


def test_a_call_that_could_never_fit(door):
    code, sentence = refusal_of(door.stub.ModelInfer, pad_request(np.ones(1, np.uint8), BUDGET // 2))
    assert (code, "in flight" in sentence) == ("RESOURCE_EXHAUSTED", True)


def test_calls_that_break_off_leave_nothing_behind(door):
    message, before = pad_request(np.ones(MIB)).SerializeToString(), door.metric(GONE)
    for step in range(120):
        call = door.channel.unary_unary(INFER).future(message)
        time.sleep(step % 30 / 1000)
        call.cancel()
    assert door.metric(GONE) > before


def test_silent_senders_hold_up_nobody(door):
    door.channel.unary_unary(INFER)(pad_request(np.ones(2 * MIB)).SerializeToString())  # They now count as large.
    release = threading.Event()
    silent = [held_back(door.channel, SMALL, release) for _ in range(20)]
    wait_until(lambda: door.metric("padserve_requests_in_progress") == 20)
    with door.connect() as channel:
        status = channel.unary_unary(INFER).future(SMALL.SerializeToString(), timeout=8).code()
    release.set()
    assert status == grpc.StatusCode.OK
    assert [outputs_of(call.result())["output"].tolist() for call in silent] == [[0, 5, 0]] * 20


@pytest.mark.parametrize("way", ["cancels", "runs out of time", "hangs up"])
def test_a_client_that_leaves_leaves_the_line(door, way):
    before, pads = door.metric(GONE), door.metric("padserve_pads_total")
    with Connection(door) as holder, door.connect() as channel:
        holder.send(head(length=45 * MIB) + bytes(44 * MIB))
        message = pad_request(np.ones(1, np.uint8), 20 * MIB).SerializeToString()
        call = channel.unary_unary(INFER).future(message, timeout=1.5 if way == "runs out of time" else None)
        wait_until(lambda: door.metric("padserve_queue_depth") == 1)
        {"cancels": call.cancel, "hangs up": channel.close, "runs out of time": call.exception}[way]()
        wait_until(lambda: (door.metric(GONE), door.metric("padserve_queue_depth")) == (before + 1, 0))
    assert door.metric("padserve_pads_total") == pads


def test_the_two_timeouts():
    with GrpcServer("--max-inflight-bytes", 40 * MIB, "--queue-timeout", 0.2, "--stall-timeout", 1.5) as server:
        silent = held_back(server.channel, SMALL, release := threading.Event())
        with Connection(server) as holder:
            holder.send(head(length=15 * MIB) + bytes(14 * MIB))
            code, sentence = refusal_of(server.stub.ModelInfer, pad_request(np.ones(1, np.uint8), 8 * MIB))
            assert (code, "the server is full" in sentence) == ("UNAVAILABLE", True)
        assert (silent.code().name, silent.details()) == (
            "DEADLINE_EXCEEDED",
            "the message did not arrive within 1.5 s",
        )
        release.set()
        wait_until(lambda: server.metric("padserve_inflight_bytes") == 0)
        assert "Traceback" not in server.log
