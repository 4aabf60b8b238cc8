"""Faults stay with their owner."""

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
from tests.support.server import tensor_of, wait_until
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
        ("text", {"ids": sentence(2, rows=9)}, InvalidRequest, "1 to 8 rows"),
        ("text", {"ids": sentence(2, rows=0)}, InvalidRequest, "1 to 8 rows"),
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
        (answering(), UpstreamFailed),
        (answering(503, {"error": "busy"}), UpstreamFailed),
        (answering(200, b"<html>"), UpstreamFailed),
        (
            answering(200, {"outputs": [{"name": "total", "datatype": "INT64", "shape": [2], "data": [1]}]}),
            UpstreamFailed,
        ),
        (answering(307, b"", {"Location": "/v2/models/echo/infer"}), UpstreamFailed),
    ],
    ids=["slow", "rows", "scalar", "rank", "hang-up", "503", "html", "short data", "redirect"],
)
def test_a_fault_of_the_whole_batch_is_not_sent_again(client, upstream, run, kind):
    upstream.models["text"].run = run
    assert [type(answer) for answer in ask_text(client, [sentence(3)] * 2, "hasty")] == [kind] * 2
    assert sum(len(batch.inputs["ids"]) for batch in upstream.batches) == 2


def test_a_client_that_leaves_is_dropped_from_its_batch(gateway, client, upstream):
    with wire.Connection(gateway) as leaver:
        leaver.send(wire.request(msgpack.packb({"inputs": {"ids": tensor_of(sentence(4))}}), path="/v1/infer/text"))
        wait_until(lambda: gateway.metric("padserve_gateway_waiting_requests"))
    assert_same(client.infer("text", {"ids": sentence(3)}), text_alone(sentence(3)))
    assert [len(batch.inputs["ids"]) for batch in upstream.batches] == [1]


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
        return {"total": np.zeros((len(ids), 1 << 22 if (ids == 1).any() else 1), np.int64)}

    with MockUpstream(**mock_models()) as mock:
        mock.models["text"].run = run
        with start_gateway(mock.url, "--max-inflight-bytes", 16 << 20, text=FILES["text"]) as server:
            greedy, modest = ask_text(padserve.Client(server.url), [[[1]], [[2]]])
            assert (type(greedy), modest["total"].shape) == (padserve.TooLarge, (1, 1))
            assert server.metric("padserve_inflight_bytes") == 0
