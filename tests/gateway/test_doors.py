"""A gateway model as each kind of client sees it."""

import asyncio
import base64

import msgpack
import numpy as np
import pytest
import tritonclient.http as triton

import padserve
from padserve.formats.schemas.replies import OutputsReply
from tests.gateway.models import FILES, assert_same, mock_models, sentence, text_alone
from tests.support.picture_files import sample
from tests.support.server import array_of
from tests.support.upstream import HEADER_LENGTH, MockUpstream, pack, unpack
from tools.upstreams import gateway as start_gateway


@pytest.mark.parametrize("binary", [True, False])
def test_a_triton_program_changes_only_its_url(gateway, upstream, binary):
    ids = sentence(5)
    given = [triton.InferInput("ids", [1, 5], "INT64"), triton.InferInput("mask", [1, 5], "INT32")]
    given[0].set_data_from_numpy(ids, binary)
    given[1].set_data_from_numpy(np.ones((1, 5), "i4"), binary)
    wanted = [triton.InferRequestedOutput("hidden", binary)]
    with triton.InferenceServerClient(f"127.0.0.1:{gateway.port}") as client:
        assert client.is_model_ready("text")
        result = client.infer("text", given, "1", wanted, request_id="mine")
    np.testing.assert_array_equal(result.as_numpy("hidden"), text_alone(ids)["hidden"])
    assert (result.as_numpy("total"), result.get_response()["id"]) == (None, "mine")


def test_metadata_is_the_upstreams_and_what_the_gateway_makes_is_optional(gateway):
    metadata, config = (gateway.http.get(f"/v2/models/text{path}").json() for path in ("", "/config"))
    assert (metadata["name"], metadata["platform"]) == ("text", "mock")
    assert metadata["inputs"] == [
        {"name": "ids", "datatype": "INT64", "shape": [-1, -1]},
        {"name": "mask", "datatype": "INT32", "shape": [-1, -1]},
    ]
    assert [tensor["optional"] for tensor in config["input"]] == [False, True]
    assert (config["max_batch_size"], [tensor["dims"] for tensor in config["output"]]) == (8, [[1], [-1, 2]])
    detect = gateway.http.get("/v2/models/detect").json()
    assert detect["inputs"][0]["datatype"] == "BYTES"
    assert detect["outputs"][-1] == {"name": "images_placement", "datatype": "FP64", "shape": [-1, 4]}


def test_json_is_answered_as_it_was_asked(gateway):
    listed = gateway.http.post("/v1/infer/text", json={"inputs": {"ids": {"dtype": "int64", "data": [[1, 2, 3]]}}})
    assert listed.json()["outputs"]["total"] == {"dtype": "int64", "shape": [1, 1], "data": [6]}
    inputs = {"a": {"dtype": "uint8", "shape": [1, 2], "data": "AQI="}, "b": {"dtype": "bytes", "data": ["/wA="]}}
    outputs = gateway.http.post("/v1/infer/echo", json={"inputs": inputs}).json()["outputs"]
    assert (outputs["a_out"]["data"], outputs["b_out"]) == ("AQI=", {"dtype": "bytes", "shape": [1], "data": ["/wA="]})


def test_the_documented_example_runs_and_its_reply_matches_the_schema(gateway):
    operation = gateway.http.get("/openapi.json").json()["paths"]["/v1/infer/{name}"]["post"]
    reply = gateway.http.post("/v1/infer/echo", json=operation["requestBody"]["content"]["application/json"]["example"])
    assert OutputsReply.parse(reply.json()).outputs["input_ids_out"].shape == [1, 3]


def test_a_camera_posts_a_jpeg(gateway):
    file = sample("JPEG RGB")
    expected = padserve.letterbox([file], 32, pad_value=114, layout="chw", dtype="float32")[0]
    listed = gateway.http.post("/v1/infer/detect", content=file, headers={"content-type": "Image/JPEG"}).json()[
        "outputs"
    ]
    np.testing.assert_array_equal(np.float32(listed["images_out"]["data"]), expected.ravel())
    assert listed["images_placement"]["data"] == [24 / 37, 32 / 50, 4, 0]
    headers = {"content-type": "image/jpeg", "accept": "application/vnd.msgpack"}
    packed = msgpack.unpackb(gateway.http.post("/v1/infer/detect", content=file, headers=headers).content)
    np.testing.assert_array_equal(array_of(packed["outputs"]["images_out"]), expected)
    in_json = {"name": "images", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(file).decode()]}
    reply = gateway.http.post("/v2/models/detect/infer", json={"inputs": [in_json]}).json()
    assert reply["outputs"][0]["data"] == listed["images_out"]["data"]


def test_the_async_client(gateway):
    async def ask():
        async with padserve.AsyncClient(gateway.url) as client:
            return await asyncio.gather(*(client.infer("text", {"ids": sentence(n).tolist()}) for n in (3, 4)))

    for length, outputs in zip((3, 4), asyncio.run(ask()), strict=True):
        assert_same(outputs, text_alone(sentence(length)))


def test_a_gateway_model_is_listed_without_its_address_and_pads_nothing(client, upstream):
    [listed] = [model for model in client.models() if model["name"] == "text"]
    assert listed["batch"]["max_size"] == 8
    assert str(upstream.port) not in str(listed)
    with pytest.raises(padserve.InvalidRequest, match="call infer"):
        client.pad([1], model="text")
    with pytest.raises(padserve.NotFound):
        client.infer("nothing/here", {"ids": [[1]]})


def test_an_upstream_without_the_binary_extension_gets_json_and_its_key(monkeypatch):
    monkeypatch.setenv("UPSTREAM_KEY", " secret\n")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    file = FILES["text"].replace("[batch]", 'api_key_env = "UPSTREAM_KEY"\n[batch]')
    with MockUpstream(binary=False, **mock_models()) as mock, start_gateway(mock.url, text=file) as server:
        body, headers = pack({"ids": sentence(3)}, "inputs", parameters={"binary_data_output": True})
        reply = server.http.post("/v2/models/text/infer", content=body, headers=headers)
        assert server.http.post("/v2/models/text/infer", content=body, headers=headers).content == reply.content
    assert_same(unpack(reply.content, reply.headers, "outputs")[0], text_alone(sentence(3)))
    [(_, document, sent_headers), _] = mock.batches
    assert mock.refused_binary == 1
    assert (sent_headers["authorization"], sent_headers[HEADER_LENGTH]) == ("Bearer secret", None)
    assert "parameters" not in document


def test_requests_with_one_head_keep_their_own_ids_and_rows(gateway):
    for seed in range(3):
        body, headers = pack({"a": sentence(2, seed=seed), "b": sentence(3, seed=seed)}, "inputs", id="x" * seed)
        reply = gateway.http.post("/v2/models/echo/infer", content=body, headers=headers)
        outputs, document = unpack(reply.content, reply.headers, "outputs")
        assert_same(outputs, {"a_out": sentence(2, seed=seed), "b_out": sentence(3, seed=seed)})
        assert document["id"] == "x" * seed
    assert gateway.http.post("/v2/models/echo/infer", content=body[:-1], headers=headers).status_code == 400
