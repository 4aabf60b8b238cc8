"""What clients see of a gateway model is the upstream's, whichever way they ask."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import padserve
from tests.gateway.models import FILES as SHARED_FILES
from tests.gateway.models import TEXT, at_once, echo, file, mock_models, sentence
from tests.gateway.test_batches import BOX
from tests.support.grpc_calls import GrpcServer, outputs_of, request_of
from tests.support.letterboxes import noise
from tests.support.picture_files import sample
from tests.support.server import wait_until
from tests.support.upstream import HEADER_LENGTH, AnswerError, MockUpstream, Model, pack, unpack

FILES = {
    "detect": SHARED_FILES["detect"],
    "text": file("text", TEXT.format("fit = { multiple = 4 }"), wait=0),
    "urgent": file("urgent", "", "max_size = 1", "concurrency = 1", wait=0),
    "sklearn": file("sklearn", batch="max_size = 2", upstream="concurrency = 1"),
    "echo": file("echo", wait=0),
    "pairs": file("pairs", wait=0),
}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder, batching = tmp_path_factory.mktemp("models"), {"priority_levels": "3", "default_priority_level": "1"}
    models = {
        "urgent": Model(None, config={"max_batch_size": 1, "dynamic_batching": batching}),
        "sklearn": Model(None),
        "pairs": Model(echo, {"x": ("FP32", [-1, -1, 2])}),
    }
    with MockUpstream(**mock_models(), **models) as mock:
        for name, text in FILES.items():
            (folder / f"{name}.toml").write_text(text.replace("http://127.0.0.1:1", mock.url))
        with GrpcServer("--models", folder) as server:
            yield mock, server
            assert "Traceback" not in server.log


def post(gateway, model, inputs, **fields):
    body, headers = pack(inputs, "inputs", **fields)
    return gateway.http.post(f"/v2/models/{model}/infer", content=body, headers=headers)


def test_a_classification_gets_its_letterbox(gateway, upstream):
    upstream.models["detect"].run = lambda images: {"images_out": np.array([[b"0.9:2"]], object)}
    frame, wish = noise(20, 50, 3), [{"name": "images_out", "parameters": {"classification": 1}}]
    reply = post(gateway, "detect", {"images": frame[None]}, outputs=wish)
    assert reply.json()["outputs"][0]["data"] == ["0.9:2"]
    [batch] = upstream.batches
    np.testing.assert_array_equal(batch.inputs["images"], padserve.letterbox([frame], **BOX)[0], strict=True)
    assert batch.document["outputs"][0]["parameters"]["classification"] == 1


def test_a_step_of_a_sequence_gets_its_fit_and_its_mask(gateway, upstream):
    for _ in range(2):
        reply = post(gateway, "text", {"ids": sentence(3, rows=20)}, parameters={"sequence_id": 5})
        assert reply.json()["outputs"][1]["shape"] == [20, 3, 2]
    assert [batch.inputs["mask"].tolist() for batch in upstream.batches] == [[[1, 1, 1, 0]] * 20] * 2


def test_a_request_with_no_priority_has_the_configs_default(gateway, client, upstream):
    gate = threading.Event()
    upstream.models["urgent"].run = lambda x: gate.wait(20) and {"y": x}
    with ThreadPoolExecutor(3) as threads:
        for count, parameters in enumerate([{}, {"priority": 2}, {}]):
            threads.submit(client.infer, "urgent", {"x": np.array([count])}, parameters=parameters)
            wait_until(
                lambda count=count: upstream.batches and gateway.metric("padserve_gateway_waiting_requests") == count
            )
        gate.set()
    assert [batch.inputs["x"].item() for batch in upstream.batches] == [0, 2, 1]


def test_an_output_that_is_given_only_when_named_is_given_in_company(client, upstream):
    def run(x):
        named = [each["name"] for each in upstream.batches[-1].document.get("outputs", [])]
        raise AnswerError(200, *pack(dict.fromkeys(named or ["predict"], x), "outputs"))

    upstream.models["sklearn"].run = run
    answers = at_once(lambda outputs: client.infer("sklearn", {"x": [1]}, outputs=outputs), [None, ["predict_proba"]])
    assert [list(answer) for answer in answers] == [["predict"], ["predict_proba"]]


def test_grpc_metadata_is_sent_on(gateway, upstream):
    for scale in ("10", "20"):
        reply = gateway.stub.ModelInfer(request_of("echo", {"x": np.ones(1)}), metadata=[("x-scale", scale)])
        assert (outputs_of(reply)["x_out"].tolist(), upstream.batches[-1].headers["x-scale"]) == ([1], scale)


def test_tritons_raw_binary_request(gateway):
    def raw(model, body):
        return gateway.http.post(f"/v2/models/{model}/infer", content=body, headers={HEADER_LENGTH: "0"})

    reply = raw("pairs", np.arange(6, dtype="f4").tobytes())
    assert unpack(reply.content, reply.headers, "outputs")[0]["x_out"].tolist() == [[[0, 1], [2, 3], [4, 5]]]
    reply = raw("detect", sample("JPEG RGB"))
    assert unpack(reply.content, reply.headers, "outputs")[0]["images_out"].shape == (1, 3, 32, 32)
    assert (raw("pairs", bytes(12)).status_code, "one input" in raw("echo", b"x").text) == (422, True)
