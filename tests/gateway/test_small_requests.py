"""A small /v2 request whose like has been answered before has no task. Clients must see no difference."""

import gzip
import json
import signal
import threading

import ml_dtypes
import numpy as np
import pytest

from tests.gateway.models import REFUSED, TEXT, assert_same, echo, file, mock_models, sentence, text, text_alone
from tests.gateway.test_memory import SHORT_DRAIN, write_models
from tests.gateway.test_reload import hang_up
from tests.support import wire
from tests.support.server import Server, wait_until
from tests.support.upstream import HEADER_LENGTH, MockUpstream, Model, pack, unpack
from tools.upstreams import gateway as start_gateway

FILES = {
    "text": file("text", TEXT.format(""), wait=0),
    "three": file("text", TEXT.format(""), "max_size = 3", wait=10_000),
    "echo": file("echo", wait=0),
    "wide": file("wide", wait=0),
    "filled": file("text", TEXT.format('fit = { align = "end" }'), "max_size = 6\nsizes = [8]", wait=10_000),
    "audio": file("audio", '[inputs.wave]\naxes = 1\nlengths = "samples"', wait=0),
    "proving": file("text", TEXT.format(""), wait=0, audit=""),
}
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def message(model, inputs, *extra, binary=True, **fields):
    body, headers = pack(inputs, "inputs", binary, parameters={"binary_data_output": binary}, **fields)
    own = [f"{name}: {value}" for name, value in headers.items()]
    return wire.request(body, *own, *extra, path=f"/v2/models/{model}/infer")


def read(response):
    assert response.status == 200, response.body
    length = response.headers.get(HEADER_LENGTH.lower())
    return unpack(response.body, {HEADER_LENGTH: length} if length else {}, "outputs")


@pytest.fixture(scope="module")
def pair():
    wide = Model(lambda x: {"y": x.repeat(100_000, axis=1)})
    with MockUpstream(**mock_models(), wide=wide) as mock, start_gateway(mock.url, **FILES) as server:
        yield mock, server
        assert "Traceback" not in server.log
        wait_until(lambda: server.metric("padserve_inflight_bytes") == 0)
        assert server.metric("padserve_gateway_requests_in_progress") == 0


@pytest.fixture
def connection(gateway):
    with wire.Connection(gateway) as connection:
        yield connection


@pytest.mark.parametrize("binary", [True, False])
def test_it_gets_the_reply_that_the_first_one_got(connection, binary):
    first, second = (connection.ask(message("text", {"ids": sentence(5)}, binary=binary, id='é"')) for _ in range(2))
    varying = {"date": "", "x-request-id": ""}
    assert (second.body, second.headers | varying) == (first.body, first.headers | varying)
    assert second.headers.keys() == first.headers.keys()


@pytest.mark.parametrize("binary", [True, False])
def test_each_gets_its_own_rows_id_and_request_id(connection, binary):
    for seed in range(4):
        ids, fields = sentence(6, rows=2, seed=seed), {"id": f"n{seed}"} if seed != 2 else {}
        response = connection.ask(message("text", {"ids": ids}, f"X-Request-Id: r{seed}", binary=binary, **fields))
        outputs, reply = read(response)
        assert_same(outputs, text_alone(ids))
        assert (reply.get("id"), response.headers["x-request-id"]) == (fields.get("id"), f"r{seed}")


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", ml_dtypes.bfloat16, "f8"])
@pytest.mark.parametrize("shape", [(1,), (3,), (2, 0), (2, 3, 2)])
def test_any_tensors_come_back_as_the_first_ones_did(connection, binary, dtype, shape):
    inputs = {"b": np.arange(np.prod(shape)).reshape(shape).astype(dtype), "a": sentence(2, rows=shape[0])}
    first, second = (connection.ask(message("echo", inputs, binary=binary)) for _ in range(2))
    assert (second.status, second.body) == (200, first.body)


@pytest.mark.parametrize("rows", [(1, 1, 1, 1, 1, 1), (2, 1, 3)])
@pytest.mark.parametrize("masked", [(), (1,), range(6)], ids=["no mask", "one mask", "all masks"])
def test_they_share_a_batch_with_filler_whatever_the_order_of_their_inputs(gateway, upstream, rows, masked):
    connections = [wire.Connection(gateway) for _ in rows]
    for seed in range(2):
        sent = [{"ids": sentence(9 - place, count, seed)} for place, count in enumerate(rows)]
        for place, inputs in enumerate(sent):
            if place in masked:
                inputs["mask"] = (inputs["ids"] % 2).astype("i4") | np.eye(1, 9 - place, dtype="i4")
            connections[place].send(message("filled", dict(sorted(inputs.items(), reverse=place % 2))))
        for connection, inputs in zip(connections, sent, strict=True):
            assert_same(read(connection.read())[0], text(inputs["ids"], inputs.get("mask", 1)))
    assert [batch.inputs["ids"].shape for batch in upstream.batches] == [(8, 9)] * 2
    for connection in connections:
        connection.close()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("mask", [[[0, 0, 0]], [[1, 1, 1], [0, 0, 0]]])
def test_one_with_an_empty_row_is_in_no_trial(gateway, upstream, binary, mask):
    def ask_at_once(mask):
        for connection in connections:
            connection.send(message("proving", {"ids": sentence(3, len(mask)), "mask": mask}, binary=binary))
        assert {connection.read().status for connection in connections} == {200}

    connections, mask = [wire.Connection(gateway) for _ in range(12)], np.array(mask, "i4")
    ask_at_once(np.ones_like(mask))
    wait_until(lambda: gateway.metric("padserve_inflight_bytes") == 0)
    upstream.batches.clear()
    ask_at_once(mask)
    assert [len(batch.inputs["mask"]) for batch in upstream.batches] == [len(mask)] * 12
    for connection in connections:
        connection.close()


def test_it_is_given_its_made_inputs(connection):
    for length in (8, 12, 8, 12):
        outputs, _ = read(connection.ask(message("audio", {"wave": np.ones((1, length), "f4")})))
        assert outputs["frame_count"].tolist() == [[length // 4]]


def test_a_client_that_leaves_during_a_large_answer_is_counted_once(gateway):
    def counted():
        return gateway.metric('padserve_gateway_request_seconds_count{model="wide"}')

    before, request = counted(), message("wide", {"x": np.ones((1, 20), "i8")})
    with wire.Connection(gateway, window=4096) as connection:
        assert connection.ask(request).status == 200
        connection.send(request)
        assert connection.read_head()[0] == 200
    wait_until(lambda: gateway.metric("padserve_inflight_bytes") == 0)
    assert counted() == before + 2


def test_a_repeated_head_still_says_to_expand_the_body_and_to_close(gateway, connection):
    body, _ = pack({"ids": sentence(5)}, "inputs", False)
    plain = wire.request(body, path="/v2/models/text/infer")
    assert {connection.ask(plain).status for _ in range(3)} == {200}
    for _ in range(3):
        for content, status in ((gzip.compress(body), 200), (body, 400)):
            request = wire.request(content, "Content-Encoding: gzip", path="/v2/models/text/infer")
            assert connection.ask(request).status == status
        with wire.Connection(gateway) as closing:
            request = wire.request(body, "Connection: close", path="/v2/models/text/infer")
            assert closing.ask(request).headers["connection"] == "close"


def test_a_repeated_head_follows_its_models_file(tmp_path):
    with MockUpstream(**mock_models()) as mock:
        write_models(tmp_path, mock.url, m=file("echo", wait=0))
        with Server("--models", tmp_path) as server, wire.Connection(server) as connection:
            request = message("m", {"ids": sentence(3)})
            assert {read(connection.ask(request))[0]["ids_out"].shape for _ in range(4)} == {(1, 3)}
            write_models(tmp_path, mock.url, m=file("echo", "[inputs.ids]\naxes = 1\nfit = { multiple = 4 }", wait=0))
            hang_up(server)
            assert {read(connection.ask(request))[0]["ids_out"].shape for _ in range(4)} == {(1, 4)}


def test_a_batch_of_them_is_cut_and_counted(gateway, upstream):
    def counts():
        route = 'route="/v2/models/{name}/infer",status="200"'
        names = [f"requests_total{{{route}}}", "received_bytes_total", 'gateway_request_seconds_count{model="three"}']
        return np.array([gateway.metric(f"padserve_{name}") for name in names])

    connections = [wire.Connection(gateway) for _ in range(3)]
    for seed in range(2):
        before, sent = counts(), [sentence(length, seed=seed) for length in (9, 7, 8)]
        messages = [message("three", {"ids": ids}, f"traceparent: {TRACE}") for ids in sent]
        for connection, each in zip(connections, messages, strict=True):
            connection.send(each)
        for connection, ids in zip(connections, sent, strict=True):
            assert_same(read(connection.read())[0], text_alone(ids))
        received = sum(len(each.partition(b"\r\n\r\n")[2]) for each in messages)
        assert (counts() - before).tolist() == [3, received, 3]
    assert [(len(batch.inputs["ids"]), batch.headers["traceparent"]) for batch in upstream.batches] == [(3, TRACE)] * 2

    connections[0].send(messages[0])
    wait_until(lambda: gateway.metric("padserve_gateway_waiting_requests") == 1)
    assert gateway.metric("padserve_inflight_bytes") > 0
    for connection in connections:
        connection.close()
    wait_until(lambda: gateway.metric('padserve_gateway_requests_total{model="three",status="499"}') == 1)
    assert (gateway.metric("padserve_gateway_waiting_requests"), gateway.metric("padserve_inflight_bytes")) == (0, 0)


def test_those_in_one_batch_get_the_outputs_and_encodings_that_each_asked_for(gateway):
    def wishes(**encodings):
        return [{"name": name, "parameters": {"binary_data": binary}} for name, binary in encodings.items()]

    asked = [wishes(total=True, hidden=True), wishes(hidden=True, total=True), wishes(total=False, hidden=True)]
    connections = [wire.Connection(gateway) for _ in asked]
    for _ in range(2):
        for connection, outputs in zip(connections, asked, strict=True):
            connection.send(message("three", {"ids": sentence(11)}, outputs=outputs))
        for connection, outputs in zip(connections, asked, strict=True):
            arrays, reply = read(connection.read())
            assert_same(arrays, text_alone(sentence(11)))
            given = {each["name"]: "data" not in each for each in reply["outputs"]}
            assert wishes(**given) == outputs
    for connection in connections:
        connection.close()


def test_pipelined_and_split_ones_are_answered_in_order(connection):
    sent = [sentence(4, seed=seed) for seed in range(5)]
    connection.send(b"".join(message("text", {"ids": ids}) for ids in sent[:4]))
    head, _, body = message("text", {"ids": sent[4]}).partition(b"\r\n\r\n")
    connection.send(head + b"\r\n\r\n")
    for ids in sent:
        if ids is sent[4]:
            connection.send(body)
        assert_same(read(connection.read())[0], text_alone(ids))


def test_a_refusal_and_a_large_answer_reach_it(connection):
    assert connection.ask(message("text", {"ids": np.array([[1]])})).status == 200
    for _ in range(3):  # Each must give its slot back.
        refused = connection.ask(message("text", {"ids": np.array([[REFUSED]])}))
        assert (refused.status, "vocabulary" in json.loads(refused.body)["error"]) == (422, True)
    for value in (1, 2):
        assert_same(
            read(connection.ask(message("wide", {"x": np.array([[value]])})))[0], {"y": np.full((1, 100_000), value)}
        )


def test_a_reply_of_another_shape_or_type_is_written_as_that(connection, upstream):
    for run in (echo, echo, lambda x: {"x_out": x[:, :1]}, lambda x: {"x_out": x[:, :1].astype("f8")}):
        upstream.models["echo"].run = run
        assert_same(read(connection.ask(message("echo", {"x": sentence(3)})))[0], run(x=sentence(3)))


@pytest.mark.parametrize(
    ("datatype", "data"),
    [("UINT8", bad) for bad in ("[1, 256]", "[1, -1]", "[1, 1.5]", "[1]", "[1, 2, 3]", "[1, null]", "[[1], 2]", '"x"')]
    + [("FP32", bad) for bad in ("[1, 1e99]", "[1]", '[1, "a"]', "7")],
)
def test_a_list_is_checked_every_time(gateway, datatype, data):
    def post(data):
        text = f'{{"inputs": [{{"name": "x", "datatype": "{datatype}", "shape": [1, 2], "data": {data}}}]}}'
        return gateway.http.post("/v2/models/echo/infer", content=text)

    assert [post(good).json()["outputs"][0]["data"] for good in ("[1, 2]", "[3, 4]")] == [[1, 2], [3, 4]]
    assert post(data).status_code == 422


def test_broken_text_is_refused_every_time(gateway):
    def post(first):
        tensor = b'{"name": "%b", "name": "x", "datatype": "INT64", "shape": [1], "data": [1]}' % first
        return gateway.http.post("/v2/models/echo/infer", content=b'{"inputs": [%b]}' % tensor).status_code

    assert [post(first) for first in (b"\xb3", b"y", b"\xb3")] == [400, 200, 400]


def test_a_busy_server_lets_a_small_batch_gather_and_then_sends_it(tmp_path):
    never_idle = "import time; time.thread_time = time.perf_counter; from padserve.cli import main; main()"
    with MockUpstream(**mock_models()) as mock:
        write_models(tmp_path, mock.url, echo=file("echo", wait=1))
        with Server("--models", tmp_path, command=["-c", never_idle, "serve"]) as server:
            with wire.Connection(server) as connection:
                for _ in range(5):
                    assert connection.ask(message("echo", {"x": sentence(3)})).status == 200
            assert server.metric("padserve_gateway_wait_seconds_sum") >= 5 * 0.009


def test_the_key_the_log_and_the_drain_hold_for_it(tmp_path):
    gate, key = threading.Event(), "Authorization: Bearer secret"
    gate.set()
    with MockUpstream(**mock_models()) as mock:
        mock.models["text"].run = lambda ids, mask: gate.wait(20) and text(ids, mask)
        write_models(tmp_path, mock.url, text=FILES["text"])
        flags = ("--models", tmp_path, "--api-key", "secret", "--access-log")
        with (
            Server(*flags, command=["-c", SHORT_DRAIN.replace("0.2", "2"), "serve"]) as server,
            wire.Connection(server) as connection,
        ):
            for extra, status in (([key], 200), ([key, f"traceparent: {TRACE}"], 200), ([], 401), ([key + "s"], 401)):
                assert connection.ask(message("text", {"ids": sentence(3)}, *extra)).status == status
            [logged] = [json.loads(line) for line in server.log.splitlines() if "trace_id" in line]
            assert (logged["trace_id"], logged["batch_id"]) == (TRACE[3:35], mock.batches[1].document["id"])

            gate.clear()
            connection.send(message("text", {"ids": sentence(3)}, key))
            wait_until(lambda: len(mock.batches) == 3)
            with wire.Connection(server) as late:
                server.process.send_signal(signal.SIGTERM)
                wait_until(lambda: server.http.get("/v2/health/ready").status_code == 503)
                assert b"draining" in late.ask(message("text", {"ids": sentence(3)}, key)).body
            assert connection.read().status == 503
            assert (server.process.wait(10), "Traceback" in server.log) == (0, False)
            gate.set()
