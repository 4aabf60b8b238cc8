"""What a gateway holds, while its upstream fails or hangs."""

import signal
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import grpc
import msgpack
import numpy as np
import pytest

import padserve
from tests.gateway.models import file
from tests.support import wire
from tests.support.grpc_calls import GrpcServer, request_of
from tests.support.grpc_upstream import GrpcUpstream
from tests.support.server import Server, tensor_of, wait_until
from tests.support.upstream import AnswerError, MockUpstream, Model

MIB = 1 << 20
BUDGET = 32 * MIB
SHORT_DRAIN = "from padserve.server import run; run.DRAIN_SECONDS = 0.2; from padserve.cli import main; main()"


def write_models(folder, url, **files):
    for name, text in files.items():
        (folder / f"{name}.toml").write_text(text.replace("http://127.0.0.1:1", url))


def ask(door, server, model, x):
    """The error's message, if there is one."""
    try:
        if door == "grpc":
            server.stub.ModelInfer(request_of(model, {"x": x}), timeout=60)
        else:
            with padserve.Client(server.url, retries=0) as client:
                client.infer(model, {"x": x})
    except grpc.RpcError as error:
        return error.details()
    except padserve.PadError as error:
        return error.message


def refusing(*answer):
    def run(x):
        raise AnswerError(*answer)

    return Model(run)


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    def by_name(inputs, request, context):
        if request.model_name == "rows":
            return {"y": np.ones(2)}
        if request.model_name == "slow":
            wait_until(lambda: not context.is_active())
        context.abort(grpc.StatusCode.__members__.get(request.model_name, grpc.StatusCode.INTERNAL), "no")

    folder, slow = tmp_path_factory.mktemp("models"), threading.Event()
    models = {str(status): refusing(status, {}) for status in (400, 500, 503)}
    models |= {
        "hangup": refusing(),
        "rows": Model(lambda x: {"y": np.ones(2)}),
        "slow": Model(lambda x: slow.wait(0.2)),
    }
    with MockUpstream(**models) as rest, GrpcUpstream(by_name) as other:
        rest.batches, other.requests = deque(maxlen=0), deque(maxlen=0)
        for url, prefix, names in (
            (rest.url, "rest", models),
            (other.url, "grpc", ["INTERNAL", "UNAVAILABLE", "rows", "slow"]),
        ):
            timeouts = {name: "timeout = 0.05" if name == "slow" else "" for name in names}
            write_models(folder, url, **{f"{prefix}-{n}": file(n, upstream=t, wait=0) for n, t in timeouts.items()})
        write_models(folder, "http://127.0.0.1:1", down=file("down"))
        with GrpcServer("--models", folder, "--max-inflight-bytes", BUDGET) as running:
            for model in ("grpc-INTERNAL", "rest-500"):
                ask("grpc", running, model, np.ones((1, 1)))
            running.idle = running.rss
            yield running


@pytest.mark.parametrize("door", ["http", "grpc"])
@pytest.mark.parametrize(
    "model",
    [
        *(f"rest-{name}" for name in (400, 500, 503, "hangup", "rows", "slow")),
        *(f"grpc-{name}" for name in ("INTERNAL", "UNAVAILABLE", "rows", "slow")),
        *("down", "unknown"),
    ],
)
def test_a_failure_leaves_nothing_behind(failing, door, model):
    failing.forget_peak()
    for _ in range(12):
        assert ask(door, failing, model, np.ones((1, 4 * MIB), np.uint8))
    assert failing.peak_rss - failing.idle <= 1.5 * BUDGET


@pytest.fixture
def hung():
    gate = threading.Event()
    with MockUpstream(hung=Model(lambda x: gate.wait(60) and {"y": x[:, :1]}), fine=Model(lambda x: {"y": x})) as mock:
        mock.gate = gate
        yield mock
        gate.set()


@pytest.mark.parametrize("door", ["http", "grpc"])
def test_no_model_takes_all_of_the_budget(hung, tmp_path, door):
    write_models(tmp_path, hung.url, hung=file("hung", batch="max_size = 1", wait=0), fine=file("fine", wait=0))
    x, count = np.ones((1, MIB), np.uint8), 40
    with GrpcServer("--models", tmp_path, "--max-inflight-bytes", BUDGET, "--queue-timeout", 4) as server:
        with ThreadPoolExecutor(count) as threads:
            answers = [threads.submit(ask, door, server, "hung", x) for _ in range(count)]
            wait_until(lambda: server.metric("padserve_queue_depth") > 5)
            assert [ask(each, server, "fine", x) for each in ("http", "grpc")] == [None, None]
            hung.gate.set()
        refusals = {answer.result() for answer in answers} - {None}
        # gRPC tells the model only with the message, so those calls cannot wait unread.
        assert refusals == (
            {"the server is full of requests that wait for this model's upstream"} if door == "grpc" else set()
        )
        wait_until(lambda: server.metric("padserve_inflight_bytes") == 0)


def test_a_request_that_no_batch_has_room_for_expires(hung, tmp_path):
    write_models(tmp_path, hung.url, hung=file("hung", "", "max_size = 1", "timeout = 0.3\nconcurrency = 1", wait=0))
    with Server("--models", tmp_path, "--queue-timeout", 0.1) as server, ThreadPoolExecutor(6) as threads:
        messages = set(threads.map(lambda _: ask("http", server, "hung", np.ones((1, 1))), range(6)))
    assert messages == {
        "the upstream did not reply within 0.3 s",
        "the upstream had no room for this request within 0.4 s",
    }


def test_a_reply_that_nobody_reads_stays_in_its_requests_claim(tmp_path):
    with MockUpstream(large=Model(lambda x: {"y": np.zeros((1, 20 * MIB), np.uint8)})) as mock:
        write_models(tmp_path, mock.url, large=file("large", wait=0))
        with Server("--models", tmp_path) as server, wire.Connection(server) as idler:
            body = msgpack.packb({"inputs": {"x": tensor_of(np.ones((1, 1)))}})
            idler.send(wire.request(body, path="/v1/infer/large"))
            assert idler.read_head()[0] == 200
            wait_until(lambda: round(server.metric("padserve_inflight_bytes") / MIB) == 20)
            with pytest.raises(AssertionError, match="gave up waiting"):
                wait_until(lambda: round(server.metric("padserve_inflight_bytes") / MIB) != 20, 0.3)


def test_at_the_end_of_a_drain_what_is_left_gets_a_503(hung, tmp_path):
    write_models(tmp_path, hung.url, hung=file("hung", batch="max_size = 1", wait=0))
    with Server("--models", tmp_path, command=["-c", SHORT_DRAIN, "serve"]) as server, ThreadPoolExecutor(4) as threads:
        request = {"inputs": {"x": {"dtype": "int64", "data": [[1]]}}}
        replies = [threads.submit(server.http.post, "/v1/infer/hung", json=request) for _ in range(4)]
        wait_until(lambda: server.metric("padserve_gateway_waiting_requests") == 2)
        server.process.send_signal(signal.SIGTERM)
        assert {(reply.result().status_code, reply.result().json()["code"]) for reply in replies} == {
            (503, "overloaded")
        }
        assert (server.process.wait(10), "Traceback" in server.log) == (0, False)
