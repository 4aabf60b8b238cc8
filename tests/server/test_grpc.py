"""The gRPC door, as a program written for Triton uses it."""

import io
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
from PIL import Image
from tritonclient.utils import InferenceServerException

import padserve
from padserve.errors import SERVER_ERRORS, PadError
from padserve.server.grpc.statuses import CODES
from tests.support.grpc_calls import INFER, GrpcServer, inputs_of, outputs_of, pad_request, refusal_of, request_of
from tests.support.needs import ROOT
from tests.support.server import wait_until

MIB = 1 << 20
TYPED = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64"]


@pytest.fixture(scope="module")
def door():
    limits = ["--max-body-bytes", 8 * MIB, "--max-output-bytes", 64 * MIB]
    with GrpcServer("--models", ROOT / "examples/models", *limits) as server:
        yield server
        wait_until(lambda: server.metric("padserve_inflight_bytes") == 0)
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def client(door):
    with door.client() as connected:
        yield connected


def test_health_and_metadata_are_those_of_rest(door, client):
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("pad", "1")) == (True,) * 3
    assert (client.get_server_metadata().name, client.get_server_metadata().version) == (
        "padserve",
        padserve.__version__,
    )
    for name in ("pad", "whisper30s", "yolo640"):
        metadata, config = client.get_model_metadata(name), client.get_model_config(name).config
        for group, configured in (("inputs", config.input), ("outputs", config.output)):
            expected = [tuple(each.values()) for each in door.http.get(f"/v2/models/{name}").json()[group]]
            assert [(each.name, each.datatype, each.shape) for each in getattr(metadata, group)] == expected
            types = [triton.model_config_pb2.DataType.Name(each.data_type)[5:] for each in configured]
            assert [(each.name, kind, each.dims) for each, kind in zip(configured, types, strict=True)] == expected


@pytest.mark.parametrize("typed", [False, True], ids=["raw", "typed"])
@pytest.mark.parametrize("dtype", TYPED)
def test_a_reply_has_the_form_of_its_request(door, dtype, typed):
    for seed, shape in enumerate([(3, 4)] * 3 + [(0, 2), (300, 200)]):  # The third is answered from the cache.
        bits = np.random.default_rng(seed).integers(-(2**63), 2**63, shape)
        data = bits > 0 if dtype == "bool" else bits.astype(dtype)
        reply = door.stub.ModelInfer(pad_request(data, 2, typed, id="mine"))
        assert (reply.id, reply.model_name, reply.model_version) == ("mine", "pad", "1")
        assert bool(reply.raw_output_contents) != typed
        np.testing.assert_array_equal(outputs_of(reply)["output"], np.pad(data, 2), strict=True)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_parameters_halves_and_compression(client, dtype, compression):
    data = np.arange(60_000).reshape(200, 300).astype(dtype)
    inputs, parameters = inputs_of(pads=np.array([1, 2]), data=data), {"dialect": "torch", "pad_value": 3, "other": 1}
    result = client.infer("pad", inputs, parameters=parameters, compression_algorithm=compression, priority=1)
    assert result.get_response().raw_output_contents == [np.pad(data, [(0, 0), (1, 2)], constant_values=3).tobytes()]


def test_a_named_model_gives_the_outputs_that_are_asked_for(client):
    inputs = inputs_of(ids=np.array([7, 8]))
    result = client.infer("tokens_left", inputs)
    assert (result.as_numpy("output").tolist(), result.as_numpy("paddings").tolist()) == (
        [0] * 126 + [7, 8],
        [[126, 0]],
    )
    result = client.infer("tokens_left", inputs, outputs=[triton.InferRequestedOutput("paddings")])
    assert (result.as_numpy("output"), result.as_numpy("paddings").tolist()) == (None, [[126, 0]])


@pytest.mark.parametrize("typed", [False, True], ids=["raw", "typed"])
@pytest.mark.parametrize("as_file", [False, True], ids=["pixels", "file"])
def test_a_letterbox_model(door, as_file, typed):
    pixels, file = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    data = np.array([file.getvalue()], object) if as_file else pixels
    outputs = outputs_of(door.stub.ModelInfer(request_of("yolo640", {"image": data}, typed)))
    expected, placed = padserve.letterbox(pixels, 640, pad_value=114, layout="chw", dtype="float32")
    np.testing.assert_array_equal(outputs.pop("output"), expected, strict=True)
    assert {name: array.tolist() for name, array in outputs.items()} == placed.to_json()


def spoiled(change, typed=False):
    change(request := pad_request(np.ones(3, np.int8), typed=typed))
    return request.SerializeToString()


@pytest.mark.parametrize(
    ("message", "code", "words"),
    [
        (b"\xff\xff", "INVALID_ARGUMENT", "not the protobuf"),
        (b"", "NOT_FOUND", "model"),
        (spoiled(lambda r: setattr(r, "model_name", "pad\N{SNOWMAN}\n" * 5000)), "NOT_FOUND", "model"),
        (spoiled(lambda r: setattr(r, "model_version", "2")), "NOT_FOUND", "version"),
        (spoiled(lambda r: r.ClearField("inputs")), "INVALID_ARGUMENT", "raw contents"),
        (request_of("pad", {}).SerializeToString(), "INVALID_ARGUMENT", "required"),
        (request_of("tokens_left", {}).SerializeToString(), "INVALID_ARGUMENT", "required"),
        (request_of("yolo640", {}).SerializeToString(), "INVALID_ARGUMENT", "required"),
        (spoiled(lambda r: r.raw_input_contents.pop()), "INVALID_ARGUMENT", "raw contents"),
        (spoiled(lambda r: r.inputs[0].shape.append(2)), "INVALID_ARGUMENT", "6 elements"),
        (spoiled(lambda r: r.inputs[0].shape.append(2), typed=True), "INVALID_ARGUMENT", "6 elements"),
        (spoiled(lambda r: r.inputs[0].contents.int_contents.append(128), True), "INVALID_ARGUMENT", "fit int8"),
        (spoiled(lambda r: r.inputs[0].contents.fp32_contents.append(1), True), "INVALID_ARGUMENT", "int_contents"),
        (spoiled(lambda r: setattr(r.inputs[0], "datatype", "FP16"), True), "INVALID_ARGUMENT", "raw contents"),
        (spoiled(lambda r: setattr(r.inputs[0], "datatype", "FP8")), "INVALID_ARGUMENT", "FP8"),
        (pad_request(np.array([b"a"], object)).SerializeToString(), "INVALID_ARGUMENT", "bytes"),
        (spoiled(lambda r: r.outputs.add(name="absent")), "INVALID_ARGUMENT", "no output 'absent'"),
        (
            spoiled(lambda r: r.outputs.add(name="output", parameters={"classification": {"int64_param": 3}})),
            "INVALID_ARGUMENT",
            "classification",
        ),
        (
            spoiled(lambda r: setattr(r.inputs[0].parameters["shared_memory_region"], "string_param", "region")),
            "INVALID_ARGUMENT",
            "shared_memory_region",
        ),
        (pad_request(np.ones(1), 10**10).SerializeToString(), "RESOURCE_EXHAUSTED", "past the limit"),
        (spoiled(lambda r: setattr(r, "id", "x" * MIB)), "RESOURCE_EXHAUSTED", "past the limit"),
        (b"\x2a\x00" * MIB, "RESOURCE_EXHAUSTED", "limit"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_refusals(door, message, code, words):
    found, sentence = refusal_of(door.channel.unary_unary(INFER), message)
    assert (found, words in sentence) == (code, True), sentence


def test_statuses_map_as_the_contract_says():
    names = {error.status: CODES[error.status].name for error in (PadError, *SERVER_ERRORS)}
    assert names == {
        **dict.fromkeys([400, 422], "INVALID_ARGUMENT"),
        401: "UNAUTHENTICATED",
        404: "NOT_FOUND",
        413: "RESOURCE_EXHAUSTED",
        500: "INTERNAL",
        **dict.fromkeys([502, 503], "UNAVAILABLE"),
        **dict.fromkeys([408, 504], "DEADLINE_EXCEEDED"),
    }


def test_what_is_not_there(client):
    for ask in (client.get_model_metadata, client.get_model_config, client.is_model_ready):
        with pytest.raises(InferenceServerException, match="NOT_FOUND"):
            ask("absent")
    with pytest.raises(InferenceServerException, match="UNIMPLEMENTED"):
        client.get_model_repository_index()


@pytest.mark.parametrize(("size", "compression"), [(9 * MIB, None), (100 * MIB, None), (100 * MIB, "gzip")])
def test_a_message_past_the_limit_is_not_held(door, client, size, compression):
    inputs, before = inputs_of(data=np.zeros(size, np.uint8), pads=np.array([0, 0])), door.forget_peak()
    with pytest.raises(InferenceServerException, match="RESOURCE_EXHAUSTED"):
        client.infer("pad", inputs, compression_algorithm=compression)
    assert door.peak_rss - before < 40 * MIB


def test_calls_are_counted_and_logged(door):
    series = [f'padserve_requests_total{{route="{INFER}",status="{status}"}}' for status in (200, 404)]
    series += ['padserve_errors_total{code="not_found"}', "padserve_pads_total"]
    before = list(map(door.metric, series))
    _, call = door.stub.ModelInfer.with_call(pad_request(np.ones(2)), metadata=[("x-request-id", "first")])
    assert dict(call.trailing_metadata()) == {"x-request-id": "first"}
    call = door.stub.ModelInfer.future(request_of("absent", {}), metadata=[("x-request-id", "second")])
    assert dict(call.trailing_metadata()) == {"x-request-id": "second", "padserve-code": "not_found"}
    wait_until(lambda: list(map(door.metric, series)) == [count + 1 for count in before])
    wait_until(lambda: '"request_id": "second"' in door.log)


@pytest.mark.parametrize("order", [1, -1])
def test_tritonclient_can_be_imported_beside_the_door(order):
    modules = ["padserve.server.grpc.door", "padserve.gateway.upstreams.grpc", "tritonclient.grpc"][::order]
    subprocess.run([sys.executable, "-c", f"import {', '.join(modules)}"], check=True)
