"""A gateway follows its upstream's versions, limits and parameters."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc

import padserve
from tests.gateway.models import TEXT, assert_same, at_once, echo, file, mock_models, sentence, text_alone
from tests.support.certificates import make_certificate
from tests.support.grpc_calls import request_of
from tests.support.grpc_upstream import GrpcUpstream
from tests.support.server import Server, free_port, wait_until
from tests.support.upstream import MockUpstream, Model
from tools.upstreams import gateway as start_gateway

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b716920333{}-01"
TEXT_CONFIG = {
    "name": "limited",
    "max_batch_size": 4,
    "input": [
        {"name": name, "data_type": kind, "dims": [-1], "optional": True}
        for name, kind in (("ids", "TYPE_INT64"), ("mask", "TYPE_INT32"))
    ],
    "output": [
        {"name": "total", "data_type": "TYPE_INT64", "dims": [1], "label_filename": "labels.txt"},
        {"name": "hidden", "data_type": "TYPE_FP32", "dims": [-1, 2]},
    ],
    "parameters": {"metadata": {"string_value": "names"}},
}
FILES = {
    "both": file("both", wait=20),
    "pinned": file("both", upstream="version = 1", wait=0),
    "third": file("third", wait=0),
    "limited": file("limited", TEXT.format(""), batch="", wait=0),
    "capped": file("limited", TEXT.format(""), batch="max_size = 64", wait=0),
    "budgeted": file("text", TEXT.format("fit = { multiple = 4 }"), batch="max_elements = 24", wait=0),
    "text": file("text", TEXT.format("")),
    "one by one": file("echo", "", "max_size = 1", "concurrency = 1", wait=0),
    "typed": file("typed", wait=0),
    "json": file("echo", upstream="binary = false", wait=0),
}


def versioned(*versions):
    return Model(None, {"x": ("INT64", [-1])}, versions={v: lambda x, v=v: {"y": x * int(v)} for v in versions})


@pytest.fixture(scope="module")
def pair():
    limited, port = mock_models()["text"], free_port()
    limited.config = TEXT_CONFIG
    typed = Model(
        echo,
        reply_fields={"parameters": {"content_type": "pd", "headers": None}},
        output_parameters={"content_type": "np"},
    )
    models = {"both": versioned("1", "2"), "third": versioned("3"), "limited": limited, "typed": typed}
    with (
        MockUpstream(**mock_models(), **models) as mock,
        start_gateway(mock.url, "--grpc-port", port, **FILES) as server,
    ):
        server.grpc_port = port
        yield mock, server
        assert "Traceback" not in server.log


def infer(gateway, path, x=10, headers=None, **fields):
    inputs = [{"name": "x", "datatype": "INT64", "shape": [1], "data": [x]}]
    return gateway.http.post(f"/v2/models/{path}/infer", json={"inputs": inputs, **fields}, headers=headers)


def answer(gateway, path):
    reply = infer(gateway, path).json()
    return reply["model_version"], reply["outputs"][0]["data"]


def test_each_request_gets_the_version_that_it_names(gateway):
    paths = ["both", "both/versions/1", "both/versions/2", "pinned", "pinned/versions/2", "third"]
    expected = [("2", [20]), ("1", [10]), ("2", [20]), ("1", [10]), ("2", [20]), ("3", [30])]
    assert at_once(lambda path: answer(gateway, path), paths) == expected
    assert gateway.http.get("/v2/models/both").json()["versions"] == ["1", "2"]


def test_version_1_is_no_name_for_another_version(gateway):
    assert infer(gateway, "third/versions/1").status_code == 404


def test_any_version_is_the_default_where_the_upstream_lists_none(gateway):
    assert [infer(gateway, f"json/versions/{version}").status_code for version in (1, 7)] == [200, 200]


def test_a_version_that_the_upstream_lacks_is_a_404_until_it_has_it(gateway, upstream):
    replies = [
        infer(gateway, "third/versions/4"),
        *(gateway.http.get(f"/v2/models/third/versions/4{r}") for r in ("", "/ready")),
    ]
    assert ([reply.status_code for reply in replies], "it has 3" in replies[0].text) == ([404] * 3, True)
    upstream.models["third"] = versioned("4", "3")
    assert answer(gateway, "third/versions/4") == ("4", [40])


def test_another_versions_answer_is_never_passed_off(gateway, upstream):
    upstream.models["both"].run = upstream.models["both"].versions["1"]
    assert answer(gateway, "both/versions/1") == ("1", [10])
    versions, upstream.models["both"].versions = upstream.models["both"].versions, {}
    upstream.models["both"].reply_fields = {"model_version": "2"}
    assert infer(gateway, "pinned").status_code == 502
    upstream.models["both"].versions = versions


@pytest.mark.parametrize("model", ["limited", "capped"])
def test_a_request_of_any_rows_is_split_within_the_upstreams_limit(gateway, client, upstream, model):
    ids = sentence(3, rows=101)
    assert_same(client.infer(model, {"ids": ids}), text_alone(ids))
    assert sorted(len(batch.inputs["ids"]) for batch in upstream.batches) == [1] + [4] * 25
    assert (f"{model}.toml: batch.max_size is past the upstream's max_batch_size of 4" in gateway.log) == (
        model == "capped"
    )


def test_a_split_request_fails_if_a_part_does(gateway, client):
    ids = sentence(3, rows=20)
    ids[13, 0] = -400
    with pytest.raises(padserve.InvalidRequest, match="vocabulary"):
        client.infer("limited", {"ids": ids})
    wait_until(
        lambda: gateway.metric("padserve_inflight_bytes") == gateway.metric("padserve_gateway_waiting_requests") == 0
    )


def test_max_elements_splits_by_the_padded_length(client, upstream):
    for ids in (sentence(5, rows=7), sentence(30, rows=2)):
        assert_same(client.infer("budgeted", {"ids": ids}), text_alone(ids))
    assert sorted(batch.inputs["ids"].shape for batch in upstream.batches) == [(1, 8), (1, 32), (1, 32), (3, 8), (3, 8)]


def test_the_config_is_the_upstreams(gateway):
    assert gateway.http.get("/v2/models/limited/config").json() == TEXT_CONFIG
    assert [
        m["batch"]["max_size"] for m in gateway.http.get("/v1/models").json()["models"] if m["name"] == "capped"
    ] == [4]


def test_a_reply_carries_the_upstreams_parameters(gateway):
    for _ in range(2):
        reply = infer(gateway, "typed").json()
        assert (reply["parameters"]["content_type"], reply["outputs"][0]["parameters"]) == (
            "pd",
            {"content_type": "np"},
        )

    with grpc.insecure_channel(f"127.0.0.1:{gateway.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request_of("typed", {"x": np.ones(1)}))
    assert [holder.parameters["content_type"].string_param for holder in (reply, reply.outputs[0])] == ["pd", "np"]


def test_priority_orders_the_line(gateway, upstream):
    gate = threading.Event()
    upstream.models["echo"].run = lambda x: gate.wait(20) and {"y": x}
    with ThreadPoolExecutor(5) as threads:
        for count, priority in enumerate([9, 0, 3, 1, 2]):
            threads.submit(infer, gateway, "one by one", priority, parameters={"priority": priority})
            wait_until(
                lambda count=count: upstream.batches and gateway.metric("padserve_gateway_waiting_requests") == count
            )
        gate.set()
    assert [batch.inputs["x"].item() for batch in upstream.batches] == [9, 1, 2, 3, 0]


def test_a_batch_carries_its_oldest_traceparent(gateway, upstream):
    def ask(length, traceparent):
        request = {"inputs": {"ids": {"dtype": "int64", "data": [[1] * length]}}}
        gateway.http.post("/v1/infer/text", json=request, headers={"traceparent": traceparent})

    with ThreadPoolExecutor(3) as threads:
        for count, each in enumerate([(5, "not one"), (6, TRACE.format(1)), (5, TRACE.format(2))], 1):
            threads.submit(ask, *each)
            wait_until(
                lambda count=count: upstream.batches or gateway.metric("padserve_gateway_waiting_requests") == count
            )
    assert next(filter(None, (batch.headers["traceparent"] for batch in upstream.batches))) == TRACE.format(1)


def test_a_models_requests_and_halvings_are_counted(gateway, client):
    def counts():
        names = ['requests_total{model="text",status="200"}', 'requests_total{model="text",status="502"}']
        names += [
            'requests_total{model="text",status="400"}',
            'request_seconds_count{model="text"}',
            'splits_total{model="text"}',
        ]
        return np.array([gateway.metric(f"padserve_gateway_{name}") for name in names])

    before = counts()
    at_once(lambda ids: client.infer("text", {"ids": ids}), [[[1]], [[-500]]])
    gateway.http.post("/v2/models/text/infer", content=b"{")
    gateway.http.get("/v2/models/text")
    assert (counts() - before).tolist() == [1, 1, 1, 3, 1]


def test_binary_tensors_are_used_where_the_server_takes_them_without_saying_so(gateway, upstream):
    infer(gateway, "json")
    assert "data" in upstream.batches[0].document["inputs"][0]
    with MockUpstream(echo=Model(echo)) as mock:
        mock.lists_binary = False
        with start_gateway(mock.url, echo=file("echo", wait=0)) as server, padserve.Client(server.url) as client:
            assert client.infer("echo", {"x": [b"\xff\xd8"]})["x_out"].tolist() == [b"\xff\xd8"]


def test_outputs_are_named_for_a_server_that_sends_no_others_as_binary():
    with MockUpstream(m=Model(lambda x: {"y": x}, outputs={"y": ("INT64", [-1])})) as mock:
        mock.needs_named_outputs = True
        with start_gateway(mock.url, m=file("m", wait=0)) as server:
            assert server.http.get("/v2/models/m/ready").status_code == 200
            assert [answer(server, "m")[1] for _ in range(2)] == [[10]] * 2
            assert mock.batches[-1].document["outputs"] == [{"name": "y", "parameters": {"binary_data": True}}]


def test_tls_with_a_certificate_of_ones_own(tmp_path):
    tls = make_certificate(tmp_path)
    with MockUpstream(tls=tls, echo=Model(echo)) as rest, GrpcUpstream(tls=tls) as other:
        for name, url in (("rest", rest.url), ("grpc", other.url)):
            (tmp_path / f"{name}.toml").write_text(
                f'[upstream]\nurl = "{url}"\nmodel = "echo"\nca_file = "certificate.pem"'
            )
        (tmp_path / "doubting.toml").write_text(f'upstream.url = "{other.url}"')
        with Server("--models", tmp_path) as server, padserve.Client(server.url) as client:
            assert [client.infer(name, {"x": [1]})["x_out"].tolist() for name in ("rest", "grpc")] == [[1], [1]]
            with pytest.raises(padserve.UpstreamFailed, match="cannot be reached"):
                client.infer("doubting", {"x": [1]})
