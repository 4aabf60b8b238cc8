"""The public cases, against a running server."""

import numpy as np

from tests.support.needs import SHARED, shared_lines
from tests.support.server import padded_array, tensor_of


def check_case(server, case, backend):
    reply = server.http.post(case["route"], json=case["request"] | {"backend": backend})
    assert reply.status_code == case.get("status", 200), (case["name"], reply.text)
    if "expected" in case:
        document = reply.json()
        found = document["tensor"] | ({"mask": document["mask"]["data"]} if "mask" in document else {})
        assert {key: found[key] for key in case["expected"]} == case["expected"], case["name"]
        assert document["backend"] == backend


def test_arm_nn(server, backend):
    for case in shared_lines("cases/armnn.jsonl"):
        check_case(server, case, backend)


def test_pitfalls(server, backend):
    for case in shared_lines("cases/pitfalls.jsonl"):
        check_case(server, case, backend)


def test_calculator(server):
    for case in shared_lines("cases/calculator.jsonl"):
        assert server.http.post("/v1/padding-calculator", json=case["request"]).json() == case["expected"], case


def test_each_inspected_layer_pads_as_its_model_does(server):
    for model in shared_lines("models/expected.jsonl"):
        found = server.http.post("/v1/inspect", content=(SHARED / "models" / model["file"]).read_bytes()).json()
        for operator, expected in zip(found["operators"], model["operators"], strict=True):
            source = np.random.default_rng(0).integers(1, 100, expected["input_shape"]).astype(expected["dtype"])
            value = {"constant_values": expected["pad_value"]} if "pad_value" in expected else {}
            reply = server.post_msgpack("/v1/pad", {"tensor": tensor_of(source), **operator["layer"]})
            wanted = np.pad(source, expected["paddings"], expected["mode"], **value)
            np.testing.assert_array_equal(padded_array(reply.content), wanted, strict=True)
