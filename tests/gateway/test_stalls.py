"""An upstream that hangs, or a model with many streams, holds only its share, and only until its timeout."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import numpy as np
import psutil
import pytest

from tests.support.grpc_calls import GrpcServer, refusal_of, request_of
from tests.support.grpc_upstream import GrpcUpstream
from tests.support.server import wait_until
from tests.support.upstream import MockUpstream, Model
from tests.support.wire import Connection, request

MIB = 1 << 20
X = {"name": "x", "datatype": "INT64", "shape": [1], "data": [4]}
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@contextmanager
def rig(folder, *flags):
    (folder / "hasty.toml").write_text("upstream.timeout = 0.3")
    with MockUpstream(well=Model(lambda x: {"y": x})) as rest, GrpcUpstream() as other:
        upstreams = ["--upstream", rest.url, "--upstream", other.url]
        with GrpcServer("--models", folder, *upstreams, *flags) as server:
            server.rest, server.other = rest, other
            yield server
            assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with rig(tmp_path_factory.mktemp("models"), "--upstream-timeout", 0.6) as server:
        yield server


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    with rig(tmp_path_factory.mktemp("models"), "--max-inflight-bytes", 32 * MIB, "--queue-timeout", 1) as server:
        yield server


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def hanging(release, reads=True, says=b""):
    def answer(handler):
        if reads:
            handler.read_body()
        handler.wfile.write(says)
        release.wait(30)
        handler.close_connection = True

    return answer


def await_idle(server):
    wait_until(
        lambda: server.metric("padserve_inflight_bytes") == server.metric("padserve_requests_in_progress") == 0, 5
    )


@pytest.mark.parametrize(
    ("size", "reads", "says"),
    [
        (9, True, b""),
        (MIB, True, b""),
        (24 * MIB, False, b""),
        (9, True, b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n1"),
    ],
)
def test_an_upstream_that_makes_no_progress_is_a_504(impatient, release, size, reads, says):
    impatient.rest.other = hanging(release, reads, says)
    reply = impatient.http.post("/v2/models/hung/infer", content=bytes(size))
    assert (reply.status_code, reply.json()["error"]) == (504, "the upstream made no progress for 0.6 s")
    await_idle(impatient)

    def unsent_connections():
        sockets = psutil.Process(impatient.process.pid).net_connections()
        return [each for each in sockets if each.raddr and each.raddr.port == impatient.rest.port]

    wait_until(lambda: not unsent_connections(), 5)


def test_a_reply_that_stalls_is_cut(impatient, release):
    impatient.rest.other = hanging(release, says=CHUNKED + b"1\r\na\r\n")
    with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
        impatient.http.post("/v2/models/hung/infer_stream", content=b"{}", timeout=10)
    await_idle(impatient)


def test_a_files_timeout_holds_in_mid_reply_too(impatient, release):
    impatient.rest.other = hanging(release, says=b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n1")
    outputs = [{"name": "y", "parameters": {"classification": 2}}]
    reply = impatient.http.post("/v2/models/hasty/infer", json={"inputs": [X], "outputs": outputs})
    assert (reply.status_code, "0.3 s" in reply.text) == (504, True)


def test_a_slow_client_and_a_slow_reply_are_progress(impatient):
    def trickle(handler):
        handler.read_body()
        handler.wfile.write(CHUNKED)
        for piece in [b"1\r\na\r\n"] * 5 + [b"0\r\n\r\n"]:
            time.sleep(0.2)
            handler.wfile.write(piece)

    def body():
        yield bytes(MIB)
        time.sleep(1)
        yield b"1"

    impatient.rest.other = trickle
    assert impatient.http.post("/v2/models/slow/generate_stream", content=body()).content == b"aaaaa"


def test_a_grpc_call_and_a_stream_time_out(impatient, release):
    impatient.other.model = lambda inputs, request, context: release.wait(30) and inputs
    asked, expected = (
        request_of("hung", {"x": np.ones(1)}),
        ("DEADLINE_EXCEEDED", "the upstream made no progress for 0.6 s"),
    )
    assert refusal_of(impatient.stub.ModelInfer, asked) == expected

    def messages():
        yield asked
        release.wait(30)

    replies = impatient.stub.ModelStreamInfer(messages(), timeout=20)
    assert (replies.code().name, replies.details()) == expected
    await_idle(impatient)


def test_a_client_that_leaves_a_hung_request_frees_its_room(patient, release):
    patient.rest.other = hanging(release)
    with Connection(patient) as connection:
        connection.send(request(bytes(600_000), path="/v2/models/hung/infer"))
        wait_until(lambda: patient.metric("padserve_inflight_bytes"))
    await_idle(patient)


def test_a_hung_model_leaves_room_for_another(patient, release):
    patient.rest.other = hanging(release)

    def send(connection):
        with suppress(OSError):
            connection.send(request(bytes(600_000), path="/v2/models/hung/infer"))

    with ThreadPoolExecutor(40) as threads, ExitStack() as stack:
        for _ in range(40):
            threads.submit(send, stack.enter_context(Connection(patient)))
        wait_until(lambda: patient.metric("padserve_queue_depth"))
        large = X | {"shape": [100_000], "data": [4] * 100_000}
        assert patient.http.post("/v2/models/well/infer", json={"inputs": [large]}).status_code == 200
        assert patient.metric("padserve_inflight_bytes") <= 18 * MIB
    await_idle(patient)


def test_a_hung_model_leaves_room_for_another_over_grpc(patient, release):
    patient.other.model = lambda inputs, request, context: release.wait(30) and inputs
    calls = [patient.stub.ModelInfer.future(request_of("hung", {"x": np.ones(75_000)})) for _ in range(40)]
    wait_until(lambda: sum(call.done() for call in calls) >= 20)
    assert {call.code().name for call in calls if call.done()} == {"UNAVAILABLE"}
    assert patient.metric("padserve_inflight_bytes") <= 23 * MIB
    assert patient.http.post("/v2/models/well/infer", json={"inputs": [X]}).status_code == 200
    for call in calls:
        call.cancel()
    await_idle(patient)


def test_a_token_stream_is_charged_what_it_holds(patient, release):
    patient.rest.other = hanging(release, says=CHUNKED + b"1\r\na\r\n")
    with ExitStack() as stack:
        for _ in range(150):
            connection = stack.enter_context(Connection(patient))
            connection.send(request(b"{}", path="/v2/models/llm/generate_stream"))
            assert connection.read_head()[0] == 200
        assert patient.http.post("/v2/models/well/infer", json={"inputs": [X]}).status_code == 200
    await_idle(patient)


def test_replies_that_nobody_reads_leave_room_for_another_model(patient):
    patient.rest.other = lambda handler: handler.answer(200, handler.read_body() * (8 * MIB))
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(Connection(patient, window=4096)).send(request(b"1", path="/v2/models/large/infer"))
        wait_until(lambda: patient.metric("padserve_inflight_bytes") > 4 * MIB)
        assert patient.http.post("/v2/models/well/infer", json={"inputs": [X]}).status_code == 200
        assert patient.metric("padserve_inflight_bytes") <= 23 * MIB
    await_idle(patient)
