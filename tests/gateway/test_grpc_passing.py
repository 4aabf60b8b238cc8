"""What padserve does not answer goes to `--upstream` unchanged, over gRPC."""

import queue

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor import FieldDescriptor
from tritonclient.grpc import model_config_pb2, service_pb2

from padserve.formats.grpc import configs
from tests.support.grpc_calls import GrpcServer, outputs_of, refusal_of, request_of
from tests.support.grpc_upstream import GrpcUpstream, echo
from tests.support.server import wait_until
from tests.support.upstream import MockUpstream, Model

X = {"x": np.array([[1, 2]])}
CONFIG = {
    "name": "theirs",
    "max_batch_size": 16,
    "input": [{"name": "x", "data_type": "TYPE_INT64", "dims": [-1], "optional": True}],
    "parameters": {"labels": {"string_value": "cat,dog"}},
}


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    over_rest = Model(lambda x: {"y": x}, {"x": ("INT64", [-1, -1])}, config=CONFIG | {"unknown": 1})
    with GrpcUpstream(inputs=[("x", "INT64", [-1, -1])]) as upstream, MockUpstream(theirs=over_rest) as rest:
        upstream.config = CONFIG | {"instance_group": [{"count": 3}]}
        (folder / "rest.toml").write_text('upstream.model = "theirs"')
        (folder / "grpc.toml").write_text(f'[upstream]\nurl = "{upstream.url}"\nmodel = "theirs"')
        (folder / "masked.toml").write_text('upstream.model = "theirs"\ninputs.x = { axes = 1, mask = "mask" }')
        (folder / "far.toml").write_text('upstream = { url = "http://127.0.0.1:1", model = "theirs" }')
        flags = ["--upstream", rest.url, "--upstream", upstream.url, "--upstream-api-key", "theirs"]
        with GrpcServer("--models", folder, *flags) as server:
            yield server, upstream
            assert "Traceback" not in server.log


@pytest.fixture
def upstream(trio):
    server, upstream = trio
    upstream.model, upstream.requests = echo, []
    yield upstream
    wait_until(lambda: server.metric("padserve_inflight_bytes") == server.metric("padserve_requests_in_progress") == 0)


@pytest.fixture
def door(trio, upstream):
    return trio[0]


def test_a_model_with_no_file(door, upstream):
    seen = {}
    upstream.model = lambda inputs, request, context: seen.update(context.invocation_metadata()) or inputs
    request = request_of("other", X, model_version="4", id="mine")
    reply = door.stub.ModelInfer(request, metadata=[("authorization", "Bearer mine"), ("x-tenant", "a")])
    assert (upstream.requests, outputs_of(reply)["x"].tolist()) == ([request], [[1, 2]])
    assert (seen["authorization"], seen["x-tenant"]) == ("Bearer theirs", "a")
    with door.client() as client:
        assert (client.is_model_ready("other"), client.get_model_metadata("other").platform) == (True, "mock")
        assert client.get_model_config("other").config.name == "theirs"
        assert client.get_inference_statistics("other").model_stats[0].name == "other"
        assert client.get_inference_statistics("grpc").model_stats[0].name == "theirs"
        assert client.get_model_repository_index().models[0].name == "listed"


@pytest.mark.parametrize("code", ["NOT_FOUND", "UNAVAILABLE", "ABORTED"])
def test_a_refusal_comes_back_as_it_is(door, upstream, code):
    upstream.model = lambda inputs, request, context: context.abort(grpc.StatusCode[code], "their words")
    assert refusal_of(door.stub.ModelInfer, request_of("other", X)) == (code, "their words")


@pytest.mark.parametrize("model", ["grpc", "rest"])
def test_a_request_that_cannot_be_batched_goes_under_the_upstreams_name(door, upstream, model):
    outputs = [{"name": "x_out", "parameters": {"classification": {"int64_param": 2}}}]
    door.stub.ModelInfer(request_of(model, X, outputs=outputs))
    assert upstream.requests == [request_of("theirs", X, outputs=outputs)]


def test_it_never_goes_to_another_server_that_has_a_model_of_that_name(door, upstream):
    outputs = [{"name": "x_out", "parameters": {"classification": {"int64_param": 2}}}]
    assert "classification is refused" in refusal_of(door.stub.ModelInfer, request_of("far", X, outputs=outputs))[1]
    assert upstream.requests == []


def test_it_is_refused_by_name_where_the_upstream_speaks_another_protocol(tmp_path):
    (tmp_path / "far.toml").write_text('upstream.url = "http://127.0.0.1:1"')
    outputs = [{"name": "y", "parameters": {"classification": {"int64_param": 2}}}]
    with GrpcServer("--models", tmp_path) as server:
        assert (
            "classification is refused" in refusal_of(server.stub.ModelInfer, request_of("far", X, outputs=outputs))[1]
        )
        assert server.stub.ModelStreamInfer(iter([request_of("far", X)]), timeout=20).code().name == "UNIMPLEMENTED"


def test_a_stream_passes_message_by_message(door, upstream):
    sent = queue.Queue()
    replies = door.stub.ModelStreamInfer(iter(sent.get, None), timeout=20)
    for model, answered_as in (("other", "other"), ("grpc", "theirs")):
        sent.put(request_of(model, X))
        assert [next(replies).infer_response.model_name for _ in range(2)] == [answered_as] * 2
    sent.put(request_of("pad", X))
    assert "no grpc:// upstream" in next(replies).error_message
    sent.put(None)
    assert (list(replies), replies.code().name) == ([], "OK")


def test_a_message_that_its_file_would_change_is_refused(door, upstream):
    messages = [request_of("masked", X), request_of("masked", X | {"mask": X["x"]})]
    refused, answered, _ = door.stub.ModelStreamInfer(iter(messages), timeout=20)
    assert ("a made input" in refused.error_message, answered.error_message, len(upstream.requests)) == (True, "", 1)


def test_a_stream_ends_as_the_upstreams_does(door, upstream):
    upstream.model = lambda inputs, request, context: context.abort(grpc.StatusCode.DATA_LOSS, "their words")
    sent = queue.Queue()
    sent.put(request_of("other", X))
    replies = door.stub.ModelStreamInfer(iter(sent.get, None), timeout=20)
    assert (replies.code().name, replies.details()) == ("DATA_LOSS", "their words")
    sent.put(None)


def test_grpcs_own_health_check(door):
    assert door.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"  # SERVING


def test_no_call_that_changes_the_server_is_passed_on(door):
    service = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
    changing = [
        method.name for method in service.methods if any(word in method.name for word in ("oad", "Memory", "Setting"))
    ]
    assert len(changing) == 10
    for name in changing:
        code, sentence = refusal_of(door.channel.unary_unary(f"/{service.full_name}/{name}"), b"")
        assert (code, "never passes on" in sentence) == ("UNIMPLEMENTED", True)


@pytest.mark.parametrize("model", ["grpc", "rest"])
def test_the_config_is_the_upstreams_over_either_protocol(door, model):
    with door.client() as client:
        config = client.get_model_config(model).config
    assert (config.name, config.max_batch_size, config.parameters["labels"].string_value) == (model, 16, "cat,dog")
    assert ([each.optional for each in config.input], len(config.instance_group)) == ([True], model == "grpc")
    config = door.http.get(f"/v2/models/{model}/config").json()
    assert (config["parameters"], config["input"][0]["optional"]) == (CONFIG["parameters"], True)
    assert ("unknown" in config) == (model == "rest")


def test_the_configs_fields_are_tritons():
    def check(ours, theirs):
        for field in ours.fields:
            same = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (same.number, same.type), field.full_name
            if field.type == FieldDescriptor.TYPE_MESSAGE:
                check(field.message_type, same.message_type)
            elif field.type == FieldDescriptor.TYPE_ENUM:
                assert {(v.name, v.number) for v in field.enum_type.values} <= {
                    (v.name, v.number) for v in same.enum_type.values
                }

    check(configs._Reply.DESCRIPTOR.fields_by_name["config"].message_type, model_config_pb2.ModelConfig.DESCRIPTOR)
