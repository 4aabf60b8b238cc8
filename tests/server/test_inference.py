import importlib
import json
from itertools import compress

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.server import Server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def inputs_of(binary=True, **arrays):
    return [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
        for name, array in arrays.items()
    ]


def test_health_metadata_and_config(client):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert (client.is_model_ready("pad", "1"), client.is_model_ready("pad", "2")) == (True, False)
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("pad")["inputs"][0] == {"name": "data", "datatype": "FP32", "shape": [-1] * 4}
    assert [given["optional"] for given in client.get_model_config("pad")["input"]] == [False, False, True, True]
    with pytest.raises(InferenceServerException, match="no model 'absent'"):
        client.get_model_metadata("absent")


@pytest.mark.parametrize("binary", [True, False])
def test_the_pad_cases_of_onnx(client, binary):
    from onnx.backend.test.case import node
    from onnx.helper import get_attribute_value

    importlib.import_module("onnx.backend.test.case.node.pad")  # which registers its cases
    cases = [case for case in node._NodeTestCases if case.model.graph.node[0].op_type == "Pad"]
    assert len(cases) >= 6
    for case in cases:
        (given, (expected,)), operator = case.data_sets[0], case.model.graph.node[0]
        names = compress(("data", "pads", "constant_value", "axes"), operator.input)
        arrays, attributes = dict(zip(names, map(np.asarray, given), strict=True)), operator.attribute
        parameters = {attribute.name: get_attribute_value(attribute).decode() for attribute in attributes}
        outputs = [triton.InferRequestedOutput("output", binary)]
        result = client.infer("pad", inputs_of(binary, **arrays), outputs=outputs, parameters=parameters)
        np.testing.assert_array_equal(result.as_numpy("output"), expected, case.name, strict=True)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_compression_both_ways_and_remembered_requests(client, compression):
    for seed in range(3):
        data = np.random.default_rng(seed).random((300, 300), np.float32)
        result = client.infer(
            "pad",
            inputs_of(pads=np.array([1, 2]), data=data),
            request_id="r",
            parameters={"dialect": "torch", "mode": "wrap", "unknown": 1},
            request_compression_algorithm=compression,
            response_compression_algorithm=compression,
        )
        assert result.get_response()["id"] == "r"
        np.testing.assert_array_equal(result.as_numpy("output"), np.pad(data, [(0, 0), (1, 2)], "wrap"))


def test_bfloat16(client):
    data = triton.InferInput("data", [2], "BF16").set_data_from_numpy(np.array([1.5, -2], ml_dtypes.bfloat16))
    result = client.infer("pad", [data, *inputs_of(pads=np.array([1, 0]))])
    assert result.as_numpy("output").tolist() == [0, 1.5, -2]


def test_a_value_keeps_its_bits(client):
    value = np.array([0x7F800123], np.uint32).view(np.float32)
    result = client.infer("pad", inputs_of(data=np.zeros(0, np.float32), pads=np.array([1, 0]), constant_value=value))
    assert result.as_numpy("output").tobytes() == value.tobytes()


def test_a_named_model(tmp_path):
    (tmp_path / "left.toml").write_text('[input]\ndtype="int16"\nshape=[-1]\n[[layers]]\nfit={shape=3, align="end"}')
    with Server("--models", tmp_path) as server, triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.get_model_metadata("left")["inputs"] == [{"name": "data", "datatype": "INT16", "shape": [-1]}]
        outputs = [triton.InferRequestedOutput("paddings", False), triton.InferRequestedOutput("output")]
        result = client.infer("left", inputs_of(data=np.array([5], np.int16)), outputs=outputs)
        assert (result.as_numpy("output").tolist(), result.as_numpy("paddings").tolist()) == ([0, 0, 5], [[2, 0]])
        assert "parameters" not in result.get_output("paddings")
        raw = server.http.post("/v2/models/left/infer", content=b"ab", headers={"Inference-Header-Content-Length": "0"})
        assert raw.content[int(raw.headers["Inference-Header-Content-Length"]) :][:6] == b"\0\0\0\0ab"


DATA = {"name": "data", "datatype": "INT8", "shape": [1], "data": [1]}
PADS = {"name": "pads", "datatype": "INT64", "shape": [2], "data": [1, 1]}
BINARY = {"name": "data", "datatype": "INT8", "shape": [1], "parameters": {"binary_data_size": 1}}


@pytest.mark.parametrize(
    ("request_", "tail", "status"),
    [
        ({"inputs": [BINARY, PADS]}, b"a", 200),
        ({"inputs": [BINARY, PADS]}, b"", 400),
        ({"inputs": [BINARY, PADS]}, b"ab", 400),
        ({"inputs": [DATA]}, b"", 422),
        ({"inputs": [DATA, DATA, PADS]}, b"", 422),
        ({"inputs": [DATA, PADS], "outputs": [{"name": "other"}]}, b"", 422),
        ({"inputs": [DATA, PADS | {"name": "constant_value"}, PADS]}, b"", 422),
        ({"inputs": [DATA, PADS | {"data": [1, 2**40]}]}, b"", 413),
    ],
)
def test_statuses(server, request_, tail, status):
    text = json.dumps(request_).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    assert server.http.post("/v2/models/pad/infer", content=text + tail, headers=headers).status_code == status


def infer(server, model="pad", headers=None, **request):
    return server.http.post(f"/v2/models/{model}/infer", json={"inputs": [DATA, PADS], **request}, headers=headers)


@pytest.mark.parametrize("parameters", [{"pad_value": 114}, {"pad_value": "114.0"}, {"real_pad_value": 114}])
def test_a_value_as_a_parameter(server, parameters):
    assert infer(server, parameters=parameters).json()["outputs"][0]["data"] == [114, 1, 114]


@pytest.mark.parametrize(
    ("model", "request_", "field"),
    [
        ("pad", {"outputs": [{"name": "output", "parameters": {"shared_memory_region": "r"}}]}, "shared_memory_region"),
        ("pad", {"inputs": [DATA | {"parameters": {"shared_memory_region": "r"}}, PADS]}, "shared_memory_region"),
        ("pad", {"outputs": [{"name": "output", "parameters": {"classification": 2}}]}, "classification"),
        ("pad", {"parameters": {"fit_shape": 8}}, "fit_shape"),
        (
            "pad",
            {"parameters": {"pad_value": 1}, "inputs": [DATA, PADS, DATA | {"name": "constant_value"}]},
            "pad_value",
        ),
        ("multiple32", {"parameters": {"mode": "edge"}, "inputs": [DATA]}, "mode"),
    ],
)
def test_a_known_parameter_is_never_ignored(server, model, request_, field):
    error = infer(server, model, **request_).json()
    assert (error["code"], error["field"].rpartition(".")[2]) == ("invalid_request", field)
    assert field in error["error"]


def test_a_named_model_takes_its_input_under_any_name(server):
    given = {"name": "input_ids", "datatype": "INT64", "shape": [1], "data": [7]}
    assert infer(server, "tokens_left", inputs=[given]).json()["outputs"][0]["data"] == [0] * 127 + [7]


def test_replies_are_compressed_only_by_choice(server):
    gzip = {"accept-encoding": "gzip"}
    assert "content-encoding" not in infer(server, headers=gzip).headers
    with Server("--compress-replies") as compressing:
        for _ in range(3):
            reply = infer(compressing, headers=gzip)
            assert (reply.headers["content-encoding"], reply.json()["outputs"][0]["data"]) == ("gzip", [0, 1, 0])
        assert "content-encoding" not in infer(compressing).headers


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        ("letterbox640", [[-1, -1, 3], [640, 640, 3], [3, 2]]),
        ("tokens_left", [[-1], [128], [1, 2]]),
        ("whisper30s", [[-1], [480_000], [1, 2]]),
        ("multiple32", [[-1] * 4, [-1] * 4, [4, 2]]),
    ],
)
def test_metadata_has_the_lengths_that_a_model_fixes(client, model, shapes):
    metadata = client.get_model_metadata(model)
    assert [tensor["shape"] for tensor in metadata["inputs"] + metadata["outputs"]] == shapes


@pytest.mark.parametrize(
    "place",
    [
        lambda text: {"id": text},
        lambda text: {"parameters": {"id": text}},
        lambda text: {"parameters": {"id": "x"}, "id": text},
    ],
    ids=["its own", "a parameter", "both"],
)
def test_a_repeat_gets_its_own_id_and_data(server, place):
    for serial, text in enumerate(["a", "b", "c", "", "longer", 'q"\\', 'q"\\', 'q"\\', "ü", "d"]):
        data = np.full(3, serial, np.uint8)
        inputs = [
            {"name": "data", "datatype": "UINT8", "shape": [3], "parameters": {"binary_data_size": 3}},
            {"name": "pads", "datatype": "INT64", "shape": [2], "data": [0, 1]},
        ]
        head = json.dumps({"inputs": inputs, **place(text)}).encode()
        headers = {"inference-header-content-length": str(len(head))}
        reply = server.http.post("/v2/models/pad/infer", content=head + data.tobytes(), headers=headers).json()
        assert (reply.get("id"), reply["outputs"][0]["data"]) == (place(text).get("id"), [serial] * 3 + [0])
