"""A gateway with gRPC on both sides."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
from tritonclient.grpc import service_pb2

import padserve
from padserve.errors import PadError
from tests.support.grpc_calls import GrpcServer, inputs_of, outputs_of, refusal_of, request_of
from tests.support.grpc_upstream import GrpcUpstream, echo
from tests.support.server import NO_OPENCL, wait_until

MIB, KEY = 1 << 20, "upstream-secret"
BUDGET = 128 * MIB
RAGGED = '[inputs.x]\naxes = [1]\nmask = "mask"\n[outputs.x_out]\nunpad = "x"\n[audit]\nevery = 0'
MODELS = {
    "alone": "[batch]\nmax_wait_ms = 0\n" + RAGGED,
    "fours": "[batch]\nmax_size = 4\nmax_wait_ms = 10_000\n" + RAGGED,
    "hasty": "timeout = 0.5\n" + RAGGED,
}
ROW = np.array([[1, 2, 3]])
FOUR = [np.full((1, 3), value) for value in range(4)]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with GrpcUpstream() as upstream, socket.create_server(("127.0.0.1", 0)) as proxy:
        for name, rest in MODELS.items():
            (folder / f"{name}.toml").write_text(f'[upstream]\nurl = "{upstream.url}"\napi_key_env = "KEY"\n{rest}')
        proxies = dict.fromkeys(
            ["grpc_proxy", "https_proxy", "http_proxy"], f"http://127.0.0.1:{proxy.getsockname()[1]}"
        )
        env = NO_OPENCL | proxies | {"KEY": KEY, "no_proxy": "", "no_grpc_proxy": ""}
        with GrpcServer("--models", folder, "--max-inflight-bytes", BUDGET, env=env) as server:
            yield server, upstream
            assert upstream.keys == {f"Bearer {KEY}"}
            assert ("Traceback" in server.log, KEY in server.log) == (False, False)


@pytest.fixture
def upstream(both):
    server, upstream = both
    upstream.model, upstream.is_typed, upstream.requests = echo, False, []
    yield upstream
    wait_until(lambda: server.metric("padserve_inflight_bytes") == 0)


@pytest.fixture
def door(both, upstream):
    return both[0]


def begin(door, model, x, **options):
    return door.stub.ModelInfer.future(request_of(model, {"x": x}), **options)


def stall(upstream):
    """Until the gateway gives up the call, or the event is set."""
    release = threading.Event()

    def model(inputs, request, context):
        wait_until(lambda: release.is_set() or not context.is_active())
        return echo(inputs, request, context)

    upstream.model = model
    return release


def test_ragged_calls_share_a_batch(door, upstream):
    rows = [np.arange(length)[None] + 100 * length for length in (5, 6, 7, 8)]
    with door.client() as client, ThreadPoolExecutor(4) as clients:
        results = list(clients.map(lambda row: client.infer("fours", inputs_of(x=row)), rows))
    assert [result.as_numpy("x_out").tolist() for result in results] == [row.tolist() for row in rows]
    assert [result.as_numpy("mask_out").sum() for result in results] == [5, 6, 7, 8]
    assert [[each.shape for each in request.inputs] for request in upstream.requests] == [[[4, 8], [4, 8]]]


@pytest.mark.parametrize("typed_call", [False, True])
@pytest.mark.parametrize("typed_reply", [False, True])
def test_raw_and_typed_contents(door, upstream, typed_call, typed_reply):
    upstream.is_typed = typed_reply
    words = np.array([[b"", b"ends in zero\0"], [b"\xff", "\N{SNOWMAN}".encode()]], object)
    inputs = {"x": np.array([[-1, 2**62]] * 2), "words": words, "f": np.ones((2, 3), np.float32), "e": np.ones((2, 0))}
    reply = door.stub.ModelInfer(request_of("alone", inputs, typed_call, id="mine"))
    assert (reply.id, reply.model_name, bool(reply.raw_output_contents)) == ("mine", "alone", not typed_call)
    for name, array in inputs.items():
        np.testing.assert_array_equal(outputs_of(reply)[f"{name}_out"], array, strict=True)


def test_parameters_and_wanted_outputs_are_sent_on(door, upstream):
    request = request_of("alone", {"x": ROW}, outputs=[{"name": "x_out"}])
    values = {"bool": False, "int64": -3, "string": "", "double": 0.5, "uint64": 2**64 - 1}
    for kind, value in values.items():
        setattr(request.parameters[kind], f"{kind}_param", value)
    request.inputs[0].parameters["content_type"].string_param = "np"
    assert list(outputs_of(door.stub.ModelInfer(request))) == ["x_out"]
    [sent] = upstream.requests
    assert (sent.model_name, sent.parameters, sent.outputs) == ("alone", request.parameters, request.outputs)
    assert {each.name: each.parameters for each in sent.inputs}["x"] == request.inputs[0].parameters


def test_a_rest_parameter_that_grpc_cannot_carry(door):
    inputs = [{"name": "x", "datatype": "INT64", "shape": [1, 1], "data": [1]}]
    reply = door.http.post("/v2/models/alone/infer", json={"inputs": inputs, "parameters": {"stop": [1]}})
    assert (reply.status_code, "'stop'" in reply.json()["error"]) == (422, True)


def test_metadata_and_readiness_are_the_upstreams(door, upstream, monkeypatch):
    with door.client() as client, monkeypatch.context() as patch:
        patch.setattr(upstream, "inputs", [("x", "INT64", [-1, -1]), ("mask", "INT32", [-1, -1])])
        patch.setattr(upstream, "outputs", [("x_out", "INT64", [-1, -1])])
        metadata = client.get_model_metadata("fours")
        assert (metadata.platform, [(each.name, each.shape) for each in metadata.inputs]) == (
            "mock",
            [("x", [-1, -1]), ("mask", [-1, -1])],
        )
        assert client.get_model_config("fours").config.max_batch_size == 4
        assert client.is_model_ready("fours")
        patch.setattr(upstream, "is_ready", False)
        assert (client.is_model_ready("fours"), client.is_server_ready()) == (False, True)
    for name in MODELS:  # They may have seen that metadata meanwhile.
        assert door.http.get(f"/v2/models/{name}").status_code == 200


@pytest.mark.parametrize(
    ("said", "heard"),
    [
        *((code, "INVALID_ARGUMENT") for code in ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "OUT_OF_RANGE")),
        *((code, "INTERNAL") for code in ("INTERNAL", "UNKNOWN", "RESOURCE_EXHAUSTED")),
    ],
)
def test_a_refusal_splits_the_batch(door, upstream, said, heard):
    def model(inputs, request, context):
        if 2 in inputs["x"]:
            context.abort(grpc.StatusCode[said], f"no twos for {KEY}")
        return echo(inputs, request, context)

    upstream.model = model
    calls = [begin(door, "fours", row) for row in FOUR]
    assert (calls[2].code().name, calls[2].details()) == (heard, "no twos for ***")
    assert [outputs_of(calls[index].result())["x_out"].tolist() for index in (0, 1, 3)] == [
        [[v] * 3] for v in (0, 1, 3)
    ]


def reply_of(*outputs, raw):
    described = [{"name": name, "datatype": datatype, "shape": shape} for name, datatype, shape in outputs]
    return lambda *_: service_pb2.ModelInferResponse(outputs=described, raw_output_contents=raw)


@pytest.mark.parametrize(
    "model",
    [
        lambda inputs, request, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "who?"),
        lambda *_: {"x_out": ROW},
        reply_of(raw=[]),
        reply_of(("x_out", "INT8", [4, 3]), raw=[bytes(11)]),
        reply_of(("x_out", "INT8", [4, 3]), raw=[]),
        reply_of(("x_out", "INT8", [-1, 3]), raw=[bytes(12)]),
        reply_of(("x_out", "FP8", [4, 3]), raw=[bytes(12)]),
        reply_of(*[("x_out", "INT8", [4, 3])] * 2, raw=[bytes(12)] * 2),
    ],
    ids=["key", "rows", "empty", "short", "no data", "open", "datatype", "twice"],
)
def test_other_faults_fail_the_batch_and_nothing_is_sent_again(door, upstream, model):
    upstream.model = model
    calls = [begin(door, "fours", row) for row in FOUR]
    assert {(call.code().name, dict(call.trailing_metadata())["padserve-code"]) for call in calls} == {
        ("UNAVAILABLE", "upstream_failed")
    }
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("said", [("UNAVAILABLE", "full"), ("FAILED_PRECONDITION", "Model m is not ready yet.")])
def test_a_fault_that_will_pass_is_overload(door, upstream, said):
    upstream.model = lambda inputs, request, context: context.abort(grpc.StatusCode[said[0]], said[1])
    upstream.is_ready = said[0] == "UNAVAILABLE"
    calls = [begin(door, "fours", row) for row in FOUR]
    assert {dict(call.trailing_metadata())["padserve-code"] for call in calls} == {"overloaded"}
    upstream.is_ready = True
    assert len(upstream.requests) == 1


def test_a_timeout_ends_the_upstreams_call(door, upstream):
    stall(upstream)
    assert refusal_of(door.stub.ModelInfer, request_of("hasty", {"x": ROW}))[0] == "DEADLINE_EXCEEDED"
    wait_until(lambda: upstream.running == 0, 5)
    upstream.model = echo
    assert outputs_of(begin(door, "hasty", ROW).result())["x_out"].tolist() == ROW.tolist()
    assert len(upstream.requests) == len(set(upstream.peers[-2:])) == 2  # The silent connection is not used again.


def test_a_client_that_leaves_is_dropped_from_its_batch(door, upstream):
    assert begin(door, "fours", 9 * ROW, timeout=0.3).code().name == "DEADLINE_EXCEEDED"
    wait_until(lambda: door.metric("padserve_requests_in_progress") == 0)
    release, calls = stall(upstream), [begin(door, "fours", row) for row in FOUR]
    wait_until(lambda: upstream.running)
    calls[0].cancel()
    wait_until(lambda: door.metric("padserve_requests_in_progress") == 3)
    release.set()
    assert [outputs_of(call.result())["x_out"].tolist() for call in calls[1:]] == [row.tolist() for row in FOUR[1:]]
    assert len(upstream.requests) == 1


def test_a_restart_leaves_no_channel_behind(door, upstream):
    with door.client() as client, padserve.Client(door.url) as rest:
        stall(upstream)
        under_way = begin(door, "alone", ROW)
        wait_until(lambda: upstream.running)
        upstream.stop()
        try:
            assert under_way.code().name == "UNAVAILABLE"
            assert not client.is_model_ready("alone")
            for _ in range(30):
                with pytest.raises(PadError, match="cannot be reached"):
                    rest.infer("alone", {"x": ROW})
        finally:
            upstream.model = echo
            upstream.start()
        assert rest.infer("alone", {"x": ROW})["x_out"].tolist() == ROW.tolist()
    sockets = psutil.Process(door.process.pid).net_connections()
    assert len([each for each in sockets if each.raddr and each.raddr.port == upstream.port]) <= len(MODELS)


def test_large_replies_are_counted(door, upstream):
    """The reply is as many MiB for each row as its first element says."""
    upstream.model = lambda inputs, *_: {
        "x_out": inputs["x"],
        "large": np.zeros((len(inputs["x"]), inputs["x"].max() * MIB), np.uint8),
    }
    before = door.forget_peak()
    for model, size in (("alone", 4), ("alone", 16), ("fours", 12)):
        calls = [begin(door, model, np.array([[size]])) for _ in range(12)]
        assert [outputs_of(call.result())["large"].shape for call in calls] == [(1, size * MIB)] * 12
    too_large = begin(door, "alone", np.array([[200]]))
    assert (too_large.code().name, "the upstream's reply" in too_large.details()) == ("RESOURCE_EXHAUSTED", True)
    assert door.peak_rss - before <= 1.5 * BUDGET
    assert outputs_of(begin(door, "alone", np.ones((1, 100_000), np.int64)).result())["large"].shape == (1, MIB)
