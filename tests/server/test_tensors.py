import base64
import gzip
import json
import zlib

import msgpack
import numpy as np
import pytest

from padserve.formats.compression import zstd
from tests.support.server import MSGPACK, array_of, padded_array, tensor_of
from tests.support.wire import pad_case

ONE = {"dtype": "uint8", "data": [1]}


def test_a_frame_is_letterboxed(server, backend):
    frame = np.random.default_rng(0).integers(0, 256, (1, 480, 640, 3), np.uint8)
    fields = {"fit": {"shape": [None, 640, 640, None], "align": "center"}, "pad_value": 114, "backend": backend}
    response = server.post_msgpack("/v1/pad", {"tensor": tensor_of(frame), **fields})
    reply = msgpack.unpackb(response.content)
    assert reply["paddings"] == [[0, 0], [80, 80], [0, 0], [0, 0]]
    np.testing.assert_array_equal(array_of(reply["tensor"]), np.pad(frame, reply["paddings"], constant_values=114))
    devices = {(found["name"], found["device"]) for found in server.http.get("/health").json()["backends"]}
    assert (backend, reply["device"]) in devices
    assert [part.split(";")[0] for part in response.headers["server-timing"].split(", ")] == [
        "decode",
        "queue",
        "kernel",
    ]


@pytest.mark.parametrize(
    ("headers", "reply_type"),
    [
        ({}, "application/json"),
        ({"content-type": "application/x-www-form-urlencoded", "accept": "*/*"}, "application/json"),
        ({"accept": "application/msgpack"}, "application/msgpack"),
        ({"content-type": "Application/X-MsgPack; charset=binary"}, "application/x-msgpack"),
        ({**MSGPACK, "accept": "application/json"}, "application/json"),
        ({**MSGPACK, "accept": "application/json;q=0.5, application/vnd.msgpack"}, "application/vnd.msgpack"),
    ],
)
def test_encodings(server, headers, reply_type):
    is_msgpack = "msgpack" in headers.get("content-type", "").lower()
    request = {"paddings": 1, "tensor": {"data": b"ab" if is_msgpack else "YWI=", "shape": [-1], "dtype": "|u1"}}
    response = server.http.post(
        "/v1/pad", content=(msgpack.packb if is_msgpack else json.dumps)(request), headers=headers
    )
    assert response.headers["content-type"] == reply_type
    if reply_type == "application/json":
        assert base64.b64decode(response.json()["tensor"]["data"]) == b"\0ab\0"
    else:
        assert msgpack.unpackb(response.content)["tensor"] == {"dtype": "uint8", "shape": [4], "data": b"\0ab\0"}


def test_lists_come_back_flat_and_exact(server):
    tensor = {"dtype": "float32", "data": [[0.1, "NaN"], [-0.0, "Infinity"]]}
    reply = server.http.post("/v1/pad", json={"tensor": tensor, "paddings": [[0, 0], [1, 0]], "pad_value": "-Infinity"})
    assert '"data":["-Infinity",0.10000000149011612,"NaN","-Infinity",-0.0,"Infinity"]' in reply.text
    long = {"tensor": {"dtype": "uint64", "data": [2**64 - 1] * 70_000}, "paddings": 1}
    assert server.http.post("/v1/pad", json=long).json()["tensor"]["data"] == [0, *long["tensor"]["data"], 0]
    assert msgpack.unpackb(server.post_msgpack("/v1/pad", long).content)["tensor"]["data"][-2:] == [2**64 - 1, 0]


def test_quantization_is_echoed_under_the_plain_name(server):
    tensor = {"dtype": "QASYMM8", "data": [1], "quantization": {"scale": 0.1, "zero_point": 3}}
    reply = server.http.post("/v1/pad", json={"tensor": tensor, "paddings": 1}).json()
    assert reply["tensor"] == tensor | {"dtype": "uint8", "shape": [3], "data": [3, 1, 3]}


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("gzip", gzip.compress),
        ("GZIP", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
        ("zstd", zstd.compress),
    ],
)
def test_compressed_bodies(server, name, pack):
    body, expected = pad_case(0, 700_000)
    headers = {**MSGPACK, "content-encoding": name}
    np.testing.assert_array_equal(
        padded_array(server.http.post("/v1/pad", content=pack(body), headers=headers).content), expected
    )
    for broken in (pack(body)[:-5], body):
        assert server.http.post("/v1/pad", content=broken, headers=headers).json()["code"] == "malformed_body"


def test_layers_and_their_plan(server, backend):
    layers = [{"paddings": [[-1, 2]], "real_pad_value": 4}, {"fit": {"multiple": 7, "align": "end"}}]
    tensor = {"dtype": "int8", "shape": [3], "quantization": {"scale": 0.5, "zero_point": 1}}
    assert server.http.post("/v1/plan", json={"tensor": tensor, "layers": layers}).json() == {
        "tensor": tensor | {"shape": [7]},
        "paddings": [[2, 2]],
        "layers": [{"shape": [4], "pad_value": 9}, {"shape": [7], "pad_value": 1}],
    }
    request = {"tensor": tensor | {"data": [5, 6, 7]}, "layers": layers, "backend": backend}
    assert server.http.post("/v1/pad", json=request).json()["tensor"]["data"] == [1, 1, 1, 6, 7, 9, 9]


def test_repeats_and_new_shapes_each_get_their_own_reply(server):
    for serial, (shape, paddings) in enumerate([([2, 3], [1, 0])] * 4 + [([3, 2], [1, 0]), ([2, 3], [0, 2])] * 3):
        array = np.arange(serial, serial + 6, dtype=np.uint8).reshape(shape)
        request = {"tensor": tensor_of(array), "paddings": [paddings] * 2, "pad_value": 77}
        expected = np.pad(array, [paddings] * 2, constant_values=77)
        np.testing.assert_array_equal(padded_array(server.post_msgpack("/v1/pad", request).content), expected)
        headers = {**MSGPACK, "accept": "application/json"}
        as_json = server.http.post("/v1/pad", content=msgpack.packb(request), headers=headers).json()
        assert base64.b64decode(as_json["tensor"]["data"]) == expected.tobytes()
        for fault in ({"paddings": [[True, 0]] * 2}, {"tensor": tensor_of(array) | {"data": bytes(5)}}):
            assert server.post_msgpack("/v1/pad", request | fault).status_code == 422
        assert "past the limit" in server.post_msgpack("/v1/pad", request | {"paddings": [[0, 24_000]] * 2}).text


def test_a_plan_of_any_size(server):
    request = {"tensor": {"dtype": "uint8", "shape": [2**40]}, "paddings": 1}
    assert server.http.post("/v1/plan", json=request).status_code == 413
    assert server.http.post("/v1/plan?any_size=true", json=request).json()["tensor"]["shape"] == [2**40 + 2]


def test_collate(server, backend):
    items = [np.full((length, 2), length, np.float32) for length in (3, 1)]
    fields = {"axes": [0], "fit": {"align": "end"}, "mask": True, "backend": backend}
    reply = msgpack.unpackb(server.post_msgpack("/v1/collate", {"tensors": [*map(tensor_of, items)], **fields}).content)
    assert array_of(reply["tensor"]).tolist() == [[[3, 3]] * 3, [[0, 0], [0, 0], [1, 1]]]
    assert array_of(reply["mask"]).tolist() == [[True] * 3, [False, False, True]]
    assert reply["paddings"] == [[[0, 0], [0, 0]], [[2, 0], [0, 0]]]


def test_the_largest_collate(server):
    tensor = {"dtype": "qasymm8", "shape": [1, 1, 2], "data": b"ab", "quantization": {"scale": 0.1, "zero_point": 3}}
    reply = server.post_msgpack("/v1/collate", {"tensors": [tensor] * 4096})
    assert padded_array(reply.content).tobytes() == b"ab" * 4096
    text = json.dumps({"tensors": [tensor | {"data": [1, 2]}] * 4096}, indent=4)
    assert server.http.post("/v1/collate", content=text).json()["tensor"]["data"] == [1, 2] * 4096


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/v1/pad", [], 422, None),
        ("/v1/pad", {"paddings": 1}, 422, "tensor"),
        ("/v1/pad", {"tensor": ONE}, 422, "paddings"),
        ("/v1/pad", {"tensor": ONE, "paddings": 1, "pad_value": None}, 422, "pad_value"),
        (
            "/v1/pad",
            {"tensor": ONE, "layers": [{"paddings": 1, "real_pad_value": None}]},
            422,
            "layers.0.real_pad_value",
        ),
        ("/v1/pad", {"tensor": ONE, "paddings": 1, "value": 1}, 422, "value"),
        ("/v1/pad", {"tensor": ONE, "paddings": 1, "\ud800\n": 1}, 422, "?\n"),
        ("/v1/pad", {"tensor": ONE | {"scale": 1}, "paddings": 1}, 422, "tensor.scale"),
        ("/v1/pad", {"tensor": ONE | {"data": [777]}, "paddings": 1}, 422, "tensor.data"),
        ("/v1/pad", {"tensor": ONE | {"data": "777A", "shape": [4]}, "paddings": 1}, 422, "tensor.data"),
        ("/v1/pad", {"tensor": ONE | {"data": "777A"}, "paddings": 1}, 422, "tensor.shape"),
        ("/v1/pad", {"tensor": ONE | {"shape": [1] * 9}, "paddings": 1}, 422, "tensor.shape"),
        ("/v1/pad", {"tensor": ONE | {"dtype": "int4"}, "paddings": 1}, 422, "tensor.dtype"),
        ("/v1/pad", {"tensor": {"dtype": "int8", "shape": [0]}, "paddings": 1}, 422, "tensor.data"),
        ("/v1/pad", {"tensor": ONE, "layers": [{"paddings": 1}], "mode": "edge"}, 422, "mode"),
        ("/v1/pad", {"tensor": ONE, "layers": []}, 422, "layers"),
        ("/v1/pad", {"tensor": ONE, "paddings": 1, "backend": "cuda"}, 422, "backend"),
        ("/v1/pad", {"tensor": ONE, "model": "absent"}, 404, "model"),
        ("/v1/plan", {"tensor": {"dtype": "int8", "shape": [-1]}, "paddings": 1}, 422, "tensor.shape"),
        ("/v1/collate", {"tensors": [ONE, ONE | {"data": "AA==", "shape": [1]}]}, 422, "tensors.1.data"),
        ("/v1/collate", {"tensors": [ONE, ONE | {"quantization": {"scale": 1}}]}, 422, "tensors.1.quantization"),
        ("/v1/padding-calculator", {"size": 1, "processed_elements": 0}, 422, "processed_elements"),
        ("/v1/inspect", {}, 400, None),
        ("/v1/nothing", {}, 404, None),
        ("/health", {}, 405, None),
    ],
)
def test_refusals(server, path, body, status, field):
    response = server.http.post(path, content=json.dumps(body), headers={"accept": "application/msgpack"})
    error = response.json()
    assert (response.status_code, error["field"], set(error)) == (status, field, {"error", "code", "field"})
    assert "777" not in error["error"]


def test_neon_is_the_cpu_backend_only_where_there_is_neon(server):
    has_neon = server.http.get("/health").json()["backends"][0]["device"] == "neon"
    reply = server.http.post("/v1/pad", json={"tensor": ONE, "paddings": 1, "backend": "neon"}).json()
    assert reply.get("device", reply.get("code")) == ("neon" if has_neon else "backend_unavailable")


def test_benchmark(server):
    results = server.http.post("/v1/benchmark", json={"iterations": 3}).json()["results"]
    available = {found["name"] for found in server.http.get("/health").json()["backends"] if found["available"]}
    assert {result["backend"] for result in results} == available
    for result in results:
        assert result["gigabytes_per_second"] == pytest.approx(496 * 656 * 3 / result["median_ms"] / 1e6)
        assert result["p99_ms"] >= result["median_ms"]
    for request in (
        {"shape": []},
        {"shape": [0, 3]},
        {"dtype": "bf16", "shape": [9], "paddings": [-2, 4], "mode": "wrap"},
    ):
        assert len(server.http.post("/v1/benchmark", json=request | {"backends": ["cpu"]}).json()["results"]) == 1


def test_a_msgpack_numpy_body_is_told_what_is_wrong(server):
    packed = {b"nd": True, b"type": "|u1", b"kind": b"", b"shape": [1], b"data": b"a"}
    old = {key.decode(): value for key, value in packed.items()}
    for body in (packed, {"tensor": packed}, {"tensor": {"data": packed}}, {"tensor": old, "paddings": 1}):
        assert "msgpack-numpy" in server.post_msgpack("/v1/pad", body).json()["error"]
