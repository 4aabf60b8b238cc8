"""ModelStreamInfer's memory, and the ways in which a stream ends."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from tests.support.grpc_calls import OPTIONS, GrpcServer, request_of
from tests.support.grpc_upstream import GrpcUpstream
from tests.support.server import wait_until

MIB = 1 << 20
BUDGET = 128 * MIB
STREAM = "/inference.GRPCInferenceService/ModelStreamInfer"
SMALL = request_of("m", {"x": np.ones(1)})
REPLY = service_pb2.ModelStreamInferResponse(infer_response={"model_name": "m"})


class Streaming(GrpcUpstream):
    def ModelStreamInfer(self, requests, context):
        self._contexts.append(context)
        yield from self.stream(requests)


def one_each(requests):
    return (REPLY for _ in requests)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "filed.toml").write_text('upstream.model = "m"')
    flags = ["--models", folder, "--max-inflight-bytes", BUDGET, "--max-body-bytes", BUDGET // 4, "--stall-timeout", 2]
    with Streaming(threads=64) as upstream, GrpcServer("--upstream", upstream.url, *flags) as server:
        yield server, upstream


@pytest.fixture
def upstream(pair):
    server, upstream = pair
    upstream.stream = one_each
    yield upstream
    wait_until(lambda: server.metric("padserve_inflight_bytes") == server.metric("padserve_requests_in_progress") == 0)
    assert "Traceback" not in server.log


@pytest.fixture
def door(pair, upstream):
    return pair[0]


@pytest.mark.parametrize("opening", ["at once", "after a small message"])
def test_a_crowd_of_large_messages_stays_within_the_bound(door, opening):
    message, count = request_of("m", {"x": np.ones(15 * MIB, np.uint8)}).SerializeToString(), 40
    together = threading.Barrier(count)

    def messages():
        if opening == "after a small message":
            yield SMALL.SerializeToString()
        together.wait(30)
        yield message

    def outcome(channel):
        replies = channel.stream_stream(STREAM)(messages(), timeout=60)
        try:
            return "OK" if list(replies)[-1] == REPLY.SerializeToString() else "refused"
        except grpc.RpcError as error:
            return error.code().name

    door.forget_peak()
    with ExitStack() as stack, ThreadPoolExecutor(count) as clients:
        outcomes = list(clients.map(outcome, [stack.enter_context(door.connect()) for _ in range(count)]))
    assert door.peak_rss <= 1.5 * BUDGET + 512 * MIB
    assert set(outcomes) <= {"OK", "refused", "UNAVAILABLE"}
    assert opening != "at once" or "OK" in outcomes


def test_the_headers_go_before_a_second_message_is_read(door, upstream):
    """A refusal of that message would be lost if it met them, and the client would wait for ever."""
    upstream.stream = lambda requests: [REPLY for _ in requests]  # It replies only once the stream has ended.
    sent = queue.Queue()
    replies = door.stub.ModelStreamInfer(iter(sent.get, None), timeout=10)
    sent.put(SMALL)
    replies.initial_metadata()
    sent.put(None)
    assert list(replies) == [REPLY]


def test_an_idle_stream_outlives_the_stall_timeout_and_a_reload(door):
    sent = queue.Queue()
    replies = door.stub.ModelStreamInfer(iter(sent.get, None), timeout=20)
    for _ in range(2):
        sent.put(request_of("filed", {"x": np.ones(1)}))
        assert next(replies) == REPLY
        door.process.send_signal(1)
        time.sleep(2.2 * (not _))
    sent.put(None)
    assert (list(replies), replies.code().name) == ([], "OK")


def test_a_stream_ends_when_the_upstream_ends_it_with_ok(door, upstream):
    upstream.stream = lambda requests: [next(requests) and REPLY]
    sent = queue.Queue()
    replies = door.stub.ModelStreamInfer(iter(sent.get, None), timeout=10)
    sent.put(SMALL)
    assert next(replies) == REPLY
    sent.put(SMALL)
    assert (list(replies), replies.code().name) == ([], "OK")
    sent.put(None)


def test_the_refusal_of_one_message_has_its_id(door):
    ids = {"first": "m", "second": "pad", "third": "m", "fourth": "pad"}
    sent = [request_of(model, {"x": np.ones(1)}, id=request_id) for request_id, model in ids.items()]
    replies = list(door.stub.ModelStreamInfer(iter(sent), timeout=10))
    refused = [reply for reply in replies if "no grpc:// upstream" in reply.error_message]
    assert [reply.infer_response.id for reply in refused] == ["second", "fourth"]
    assert replies.count(REPLY) == 2


@pytest.mark.parametrize(
    "id_field",
    [b"\x1a\x01\xff", service_pb2.ModelInferRequest(id="x" * MIB).SerializeToString()],
    ids=["not UTF-8", "too long"],
)
def test_a_refusal_leaves_out_an_id_that_cannot_be_read_and_the_stream_goes_on(door, id_field):
    small, bad = SMALL.SerializeToString(), request_of("pad", {"x": np.ones(1)}).SerializeToString() + id_field
    with door.connect() as channel:
        method = channel.stream_stream(STREAM, response_deserializer=service_pb2.ModelStreamInferResponse.FromString)
        replies = list(method(iter([small, bad, small]), timeout=10))
    assert [reply.infer_response.id for reply in replies if reply.error_message] == [""]
    assert replies.count(REPLY) == 2


@pytest.mark.parametrize("cancels", [False, True])
def test_a_stream_that_nobody_reads_ends(door, upstream, cancels):
    large = service_pb2.ModelStreamInferResponse(infer_response={"raw_output_contents": [bytes(MIB)]})
    upstream.stream = lambda requests: iter(lambda: large, None)
    with grpc.insecure_channel(door.target, [*OPTIONS, ("grpc.http2.bdp_probe", 0)]) as channel:
        replies = channel.stream_stream(STREAM)(iter([SMALL.SerializeToString()]), timeout=30)
        wait_until(lambda: door.metric("padserve_inflight_bytes") >= 2 * MIB)
        if cancels:
            replies.cancel()
        wait_until(lambda: door.metric("padserve_requests_in_progress") == upstream.running == 0, 5)
        assert door.metric("padserve_inflight_bytes") == 0
        with pytest.raises(grpc.RpcError) as ended:
            list(replies)
        assert cancels or ended.value.details() == "the client did not read a reply within 2 s"


class Versioned(GrpcUpstream):
    """As in Triton, a stream's errors are replies."""

    def __init__(self, version, is_sick=False):
        self.version, self.is_sick = version, is_sick
        super().__init__()

    def ModelReady(self, request, context):
        return service_pb2.ModelReadyResponse(ready=request.version in ("", self.version))

    def ModelStreamInfer(self, requests, context):
        for request in requests:
            is_refused = self.is_sick or request.model_version not in ("", self.version)
            yield service_pb2.ModelStreamInferResponse(error_message="no") if is_refused else REPLY


def errors_of(server, *messages):
    return sorted(reply.error_message for reply in server.stub.ModelStreamInfer(iter(messages), timeout=20))


def test_a_message_goes_where_its_version_is_and_new_streams_avoid_a_replica_that_fails():
    with (
        Versioned("1") as first,
        Versioned("2") as second,
        GrpcServer("--upstream", first.url, "--upstream", second.url) as server,
    ):
        by_version = [request_of("m", {"x": np.ones(1)}, model_version=version) for version in "2121"]
        assert errors_of(server, *by_version) == [""] * 4
        first.is_sick = True
        assert [errors_of(server, SMALL) for _ in range(20)].count([""]) >= 15
