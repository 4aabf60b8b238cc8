"""Faults stay with their owner."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

import padserve
from padserve import InvalidRequest, MalformedBody, UpstreamFailed, UpstreamTimeout
from tests.gateway.models import (
    CRASHING,
    FILES,
    REFUSED,
    TEXT,
    assert_same,
    at_once,
    file,
    mock_models,
    sentence,
    text,
    text_alone,
)
from tests.support import wire
from tests.support.certificates import make_certificate
from tests.support.server import MSGPACK, tensor_of, wait_until
from tests.support.upstream import AnswerError, MockUpstream
from tools.upstreams import gateway as start_gateway


def ask_text(client, sentences, model="text"):
    return at_once(lambda ids: client.infer(model, {"ids": ids}), sentences)


@pytest.mark.parametrize(
    ("model", "inputs", "kind", "cause"),
    [
        ("text", {}, InvalidRequest, "inputs is empty"),
        ("text", {"mask": [[1]]}, InvalidRequest, "ids is required"),
        ("text", {"ids": sentence(65)}, InvalidRequest, "ids: .*64"),
        ("text", {"ids": sentence(2, rows=0)}, InvalidRequest, "1 row or more"),
        ("text", {"ids": [1, 2]}, InvalidRequest, "ids: "),
        ("text", {"ids": [[b"a"]]}, InvalidRequest, "cannot be padded"),
        ("text", {"ids": sentence(2), "more": [1, 2]}, InvalidRequest, "more has 2 rows"),
        ("text", {"ids": sentence(2), "mask": [[1]]}, InvalidRequest, "the mask mask must be"),
        ("pair", {"a": sentence(2), "b": sentence(3)}, InvalidRequest, r"\[1, 3\] for b"),
        ("upscale", {"x": np.zeros((1, 3, 0, 4))}, InvalidRequest, "no element to copy"),
        ("detect", {"images": [b"not a picture"]}, MalformedBody, "images"),
        ("detect", {"images": np.zeros((1, 3, 32, 32), "f4")}, InvalidRequest, "images"),
        ("echo", {"words": [b"a", 1]}, InvalidRequest, "bytes or text throughout"),
    ],
)
def test_a_request_that_does_not_fit_never_reaches_the_upstream(client, upstream, model, inputs, kind, cause):
    with pytest.raises(kind, match=cause):
        client.infer(model, inputs)
    assert not upstream.batches


def test_only_the_requests_at_fault_fail(client):
    sent = [sentence(4, seed=seed) for seed in range(8)]
    sent[2][0, 1], sent[5][0, 0] = REFUSED, CRASHING
    for index, (ids, answer) in enumerate(zip(sent, ask_text(client, sent), strict=True)):
        if index in (2, 5):
            assert type(answer) is (InvalidRequest if index == 2 else UpstreamFailed)
            assert "not in the vocabulary" in answer.message
        else:
            assert_same(answer, text_alone(ids))


def answering(*answer):
    def run(ids, mask):
        raise AnswerError(*answer)

    return run


@pytest.mark.parametrize(
    ("run", "kind"),
    [
        (lambda ids, mask: time.sleep(0.6) or text(ids, mask), UpstreamTimeout),
        (lambda ids, mask: text(ids[1:], mask[1:]), UpstreamFailed),
        (lambda ids, mask: {"total": np.array(1)}, UpstreamFailed),
        (lambda ids, mask: {"hidden": ids[:, 0]}, UpstreamFailed),
        (lambda ids, mask: text(ids, mask) | {"total": ids[:, :1].astype("i4")}, UpstreamFailed),
        (lambda ids, mask: text(ids, mask) | {"total": ids[:, :2]}, UpstreamFailed),
        (lambda ids, mask: {"total": ids[:, :1]}, UpstreamFailed),
        (answering(), UpstreamFailed),
        (answering(502, {"error": "no backend"}), UpstreamFailed),
        (answering(200, b"<html>"), UpstreamFailed),
        (
            answering(200, {"outputs": [{"name": "total", "datatype": "INT64", "shape": [2], "data": [1]}]}),
            UpstreamFailed,
        ),
        (answering(307, b"", {"Location": "/v2/models/echo/infer"}), UpstreamFailed),
    ],
    ids=[
        "slow",
        "rows",
        "scalar",
        "rank",
        "dtype",
        "fixed axis",
        "missing",
        "hang-up",
        "502",
        "html",
        "short data",
        "redirect",
    ],
)
def test_a_fault_of_the_whole_batch_is_not_sent_again(client, upstream, run, kind):
    upstream.models["text"].run = run
    assert [type(answer) for answer in ask_text(client, [sentence(3)] * 2, "hasty")] == [kind] * 2
    assert sum(len(batch.inputs["ids"]) for batch in upstream.batches) == 2


@pytest.mark.parametrize(
    "answer",
    [
        (503, {"error": "Exceeds maximum queue size"}),
        (429, {}),
        (400, {"error": "Model text is not ready yet."}),
        (404, {"error": "Request for unknown model: 'text' version 1 is not at ready state"}),
    ],
)
def test_a_fault_that_will_pass_is_a_503_and_halves_nothing(gateway, upstream, answer):
    upstream.models["text"].run, upstream.models["text"].is_ready = answering(*answer), answer[0] in (429, 503)
    request = {"inputs": {"ids": {"dtype": "int64", "data": [[1]]}}}
    replies = at_once(lambda _: gateway.http.post("/v1/infer/text", json=request), range(2))
    assert {(r.status_code, r.json()["code"], r.headers["retry-after"]) for r in replies} == {(503, "overloaded", "1")}
    assert len(upstream.batches) == 1


def test_halving_stops_once_the_model_fails_on_any_request(client, upstream):
    upstream.models["text"].run = answering(500, {"error": "out of memory"})
    answers = ask_text(client, [sentence(3)] * 32, "crowd")
    assert {type(answer) for answer in answers} == {UpstreamFailed}
    assert sum("out of memory" in answer.message for answer in answers) == 5, "those that failed alone"
    assert [len(batch.inputs["ids"]) for batch in upstream.batches] == [32, 16, 16, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(("poison", "count"), [(REFUSED, 31), (CRASHING, 4)])
def test_many_bad_requests_still_fail_alone(client, poison, count):
    sent = [np.array([[poison if index < count else index]]) for index in range(32)]
    assert [isinstance(answer, dict) for answer in ask_text(client, sent, "crowd")] == [i >= count for i in range(32)]


def test_one_timeout_covers_all_the_halves(client, upstream):
    upstream.models["text"].run = lambda ids, mask: time.sleep(0.8) or answering(400, {})(ids, mask)
    assert {type(answer) for answer in ask_text(client, [sentence(3)] * 32, "crowd")} == {UpstreamTimeout}
    assert len(upstream.batches) <= 3


def test_null_in_a_float_output_is_nan(client, upstream):
    output = {"name": "y", "datatype": "FP32", "shape": [1, 3], "data": [1.5, None, 2]}
    upstream.models["echo"].run = lambda x: answering(200, {"outputs": [output]})(x, x)
    np.testing.assert_array_equal(client.infer("echo", {"x": [[1]]})["y"], np.float32([[1.5, np.nan, 2]]), strict=True)
    output["datatype"] = "INT32"
    with pytest.raises(UpstreamFailed, match="cannot be read"):
        client.infer("echo", {"x": [[1]]})


@pytest.mark.parametrize("value", [b"bytes", {b"key": 1}, [msgpack.ExtType(1, b"")]])
def test_parameters_that_json_cannot_hold(gateway, value):
    body = msgpack.packb({"inputs": {"x": tensor_of(sentence(1))}, "parameters": {"p": value}})
    reply = gateway.http.post("/v1/infer/echo", content=body, headers=MSGPACK)
    assert (reply.status_code, reply.json()["field"]) == (422, "parameters")


@pytest.mark.parametrize(
    "spoilt",
    [
        lambda request: request.update(parameters={"p": "\ud800"}),
        lambda request: request.update(parameters={"\ud800": 1}),
        lambda request: request.update(id="\ud800"),
        lambda request: request.update(outputs=[{"name": "\ud800"}]),
        lambda request: request["inputs"][0].update(name="\ud800"),
        lambda request: request["inputs"][0].update(parameters={"p": ["\ud800"]}),
    ],
)
def test_half_a_surrogate_pair_is_refused_wherever_it_stands(gateway, spoilt):
    spoilt(request := {"inputs": [{"name": "x", "datatype": "INT64", "shape": [1], "data": [1]}]})
    assert gateway.http.post("/v2/models/echo/infer", content=json.dumps(request)).status_code == 422


def test_a_name_has_a_limit(gateway, client):
    assert list(client.infer("echo", {"n" * 1000: [[1]]})) == ["n" * 1000 + "_out"]
    with pytest.raises(padserve.TooLarge, match="limit of 1024"):
        client.infer("echo", {"n" * 1025: [[1]]})
    request = {"inputs": [{"name": "n" * 1025, "datatype": "INT64", "shape": [1], "data": [1]}]}
    assert gateway.http.post("/v2/models/echo/infer", json=request).status_code == 413


def test_a_certificate_that_is_not_trusted(tmp_path):
    with (
        MockUpstream(tls=make_certificate(tmp_path), **mock_models()) as mock,
        start_gateway(mock.url, text=FILES["text"]) as server,
    ):
        with pytest.raises(UpstreamFailed, match="certificate"):
            padserve.Client(server.url).infer("text", {"ids": sentence(3)})
        assert "Traceback" not in server.log


def test_a_client_that_leaves_is_dropped_from_its_batch(gateway, client, upstream):
    with wire.Connection(gateway) as leaver:
        leaver.send(wire.request(msgpack.packb({"inputs": {"ids": tensor_of(sentence(4))}}), path="/v1/infer/crowd"))
        wait_until(lambda: gateway.metric("padserve_gateway_waiting_requests"))
    wait_until(lambda: not gateway.metric("padserve_gateway_waiting_requests"))
    full = sentence(3, rows=32)
    assert_same(client.infer("crowd", {"ids": full}), text_alone(full))
    assert [len(batch.inputs["ids"]) for batch in upstream.batches] == [32]


def test_it_starts_and_stays_ready_while_the_upstream_is_down():
    with MockUpstream(**mock_models()) as mock:
        mock.stop()
        with start_gateway(mock.url, text=FILES["text"]) as server, padserve.Client(server.url) as client:

            def state():
                paths = ("/health/ready", "/v2/health/ready", "/v2/models/text/ready", "/v2/models/text")
                return [
                    *(server.http.get(path).status_code for path in paths),
                    server.metric("padserve_gateway_upstream_up"),
                ]

            assert state() == [200, 200, 503, 502, 0]
            with pytest.raises(UpstreamFailed, match="cannot be reached"):
                client.infer("text", {"ids": sentence(3)})
            mock.start()
            assert_same(client.infer("text", {"ids": sentence(3)}), text_alone(sentence(3)))
            assert state() == [200, 200, 200, 200, 1]
            mock.models["text"].is_ready = False
            assert state() == [200, 200, 503, 200, 0]


def test_an_upstream_that_failed_is_asked_for_its_metadata_again():
    with MockUpstream(**mock_models()) as mock, start_gateway(mock.url, text=FILES["text"]) as server:
        with padserve.Client(server.url) as client:
            client.infer("text", {"ids": sentence(3)})
            mock.models["text"].run = answering(502, {})
            with pytest.raises(UpstreamFailed):
                client.infer("text", {"ids": sentence(3)})
            mock.models["text"] = mock_models()["text"]
            mock.models["text"].inputs["mask"] = ("UINT8", [-1, -1])
            client.infer("text", {"ids": sentence(3)})
        assert mock.batches[-1].inputs["mask"].dtype == np.uint8


def test_a_drain_finishes_what_it_has_taken():
    gate = threading.Event()
    with MockUpstream(**mock_models()) as mock:
        mock.models["text"].run = lambda ids, mask: gate.wait(20) and text(ids, mask)
        one_at_a_time = file("text", TEXT.format(""), "max_size = 2", "concurrency = 1")
        with start_gateway(mock.url, text=one_at_a_time) as server, ThreadPoolExecutor(1) as thread:
            sent = [sentence(length) for length in range(3, 9)]
            answers = thread.submit(ask_text, padserve.Client(server.url, retries=0), sent)
            wait_until(lambda: server.metric("padserve_gateway_waiting_requests") == 4 and mock.batches)
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.readiness() != 200)
            gate.set()
            for ids, outputs in zip(sent, answers.result(), strict=True):
                assert_same(outputs, text_alone(ids))
            assert server.process.wait(20) == 0


def test_a_reply_past_the_budget_fails_its_own_request_alone():
    def run(ids, mask):
        return text(ids, mask) | {"total": np.zeros((len(ids), 1 << 22 if (ids == 1).any() else 1), np.int64)}

    with MockUpstream(**mock_models()) as mock:
        mock.models["text"].run = run
        with start_gateway(mock.url, "--max-inflight-bytes", 16 << 20, text=FILES["text"]) as server:
            greedy, modest = ask_text(padserve.Client(server.url), [[[1]], [[2]]])
            assert (type(greedy), modest["total"].shape) == (padserve.TooLarge, (1, 1))
            assert greedy.message.startswith("the upstream's reply needs")
            assert server.metric("padserve_inflight_bytes") == 0
