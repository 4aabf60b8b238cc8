"""Real sockets, against `padserve serve` and against the app mounted under plain uvicorn."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

from tests.support.needs import ROOT
from tests.support.server import Server, padded_array, tensor_of, wait_until
from tests.support.wire import Connection, chunked, head, pad_case, request


@pytest.fixture(scope="module")
def mounted():
    with Server(command=("-m", "uvicorn", "tests.support.mounted:app", "--app-dir", ROOT)) as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture(params=["server", "mounted"])
def either(request):
    return request.getfixturevalue(request.param)


def check(response, expected):
    assert response.status == 200, response.body
    assert np.array_equal(padded_array(response.body), expected)


def test_slow_readers_get_their_own_bytes(either):
    cases = [pad_case(seed, 9_000_000) for seed in range(6)]
    slow = [Connection(either, window=4096) for _ in range(2)]
    for connection, (body, _) in zip(slow, cases, strict=False):
        connection.send(request(body))
        connection.file.peek(1)
    with Connection(either) as fast:
        for body, expected in cases[2:]:
            check(fast.ask(request(body)), expected)
    for connection, (_, expected) in zip(slow, cases, strict=False):
        with connection:
            check(connection.read(), expected)


def test_a_body_cut_short_is_never_padded_with_an_earlier_one(either):
    body, expected = pad_case(1, 900_000)
    with Connection(either) as connection:
        check(connection.ask(request(body)), expected)
    for sent in (0, 10, 100_000, len(body) - 1):
        with Connection(either) as connection:
            connection.send(head(length=len(body)) + body[:sent])
            connection.socket.shutdown(1)
            assert connection.file.read() == b""
    wait_until(lambda: either.metric("padserve_inflight_bytes") == 0)


def test_pipelining(either):
    cases = [pad_case(seed, size) for seed, size in enumerate([100, 400_000, 100, 200, 3_000_000, 70_000, 100] * 3)]
    stream = b"".join(request(body) if i % 4 else head() + chunked(body, 50_000) for i, (body, _) in enumerate(cases))
    with Connection(either) as connection, ThreadPoolExecutor(1) as sender:
        sender.submit(connection.send, stream)
        for _, expected in cases:
            check(connection.read(), expected)


@pytest.mark.parametrize("size", [100, 2_000_000])
def test_expect_100_continue(either, size):
    body, expected = pad_case(2, size)
    with Connection(either) as connection:
        for framed, length in ((body, len(body)), (chunked(body, 9999), None)):
            assert connection.ask(head("/v1/pad", length, "Expect: 100-continue")).status == 100
            check(connection.ask(framed), expected)
        assert connection.ask(head("/v1/pad", 2**40, "Expect: 100-continue")).status == 413


def test_an_offer_of_http2_is_declined_and_the_body_kept(server):
    with Connection(server) as connection:
        for body, expected in (pad_case(3, 100), pad_case(3, 500_000)):
            check(connection.ask(request(body, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")), expected)


@pytest.mark.parametrize(
    ("data", "code"),
    [(b"\x16\x03\x01 hello\r\n\r\n", "malformed_body"), (head("/v1/pad", 0, "X: " + "a" * 100_000), "too_large")],
    ids=["not HTTP", "long header"],
)
def test_what_is_no_request(server, data, code):
    with Connection(server) as connection:
        assert json.loads(connection.ask(data).body)["code"] == code


def test_head_has_no_body(either):
    with Connection(either) as connection:
        connection.send(b"HEAD /health HTTP/1.1\r\nHost: a\r\n\r\n")
        assert connection.read_head()[0] == 200
        body, expected = pad_case(0, 100)
        check(connection.ask(request(body)), expected)


def test_under_a_prefix(mounted):
    body, expected = pad_case(0, 100)
    with Connection(mounted) as connection:
        check(connection.ask(request(body, path="/inner/v1/pad")), expected)
    assert mounted.http.get("/inner/openapi.json").json()["servers"] == [{"url": "/inner"}]


def random_body(generator):
    """Few lengths, so that requests which differ in a byte or two meet in the cache."""

    def shuffled(fields):
        return dict(generator.sample(list(fields.items()), len(fields)))

    size = generator.choice([24, 24, 24, 120_000])
    shape = generator.choice([[2, size // 2], [size // 2, 2], [3, -1], [5, -1]])
    tensor = {
        "dtype": generator.choice(["uint8", "uint8", "int16", "int17"]),
        "shape": shape,
        "data": generator.randbytes(size),
    }
    fields = {
        "paddings": generator.choice([1, 2, -2]),
        generator.choice(["pad_value"] * 9 + ["pad_valve"]): generator.choice([1, -1]),
    }
    body = msgpack.packb(shuffled({"tensor": shuffled(tensor), **fields}))
    return body if generator.random() < 0.9 else generator.choice([body[:-1], body + b"\0"])


def test_the_fast_way_and_the_plain_one_agree(server, mounted):
    """The mounted app remembers nothing, so each of its answers is validated afresh."""
    generator, statuses = random.Random(0), []
    with Connection(server) as fast, Connection(mounted) as plain:
        for _ in range(500):
            body = random_body(generator)
            data = request(body) if generator.random() < 0.8 else head() + chunked(body, generator.randint(7, 5000))
            cut = generator.randrange(min(len(data), generator.choice([250, 10**9])))
            fast.send(data[:cut])
            time.sleep(0.001)
            found, expected = fast.ask(data[cut:]), plain.ask(request(body))
            assert (found.status, found.body) == (expected.status, expected.body)
            statuses.append(found.status)
    assert all(statuses.count(status) > 20 for status in (200, 400, 422))


def test_split_at_every_byte(server):
    body, expected = pad_case(5, 100)
    data = request(body)
    with Connection(server) as connection:
        for cut in range(1, len(data)):
            connection.send(data[:cut])
            time.sleep(0.001)
            check(connection.ask(data[cut:]), expected)


def test_a_small_pad_of_a_known_kind_is_answered_and_counted_as_the_first_was(server):
    def counts():
        names = ('requests_total{route="/v1/pad",status="200"}', 'pads_total{backend="cpu"}')
        return np.array([server.metric(f"padserve_{name}") for name in names])

    before, cases = counts(), [pad_case(seed, size) for seed, size in enumerate((300, 400, 400, 400))]
    with Connection(server) as connection:
        replies = [connection.ask(request(body, "X-Request-Id: mine \t")) for body, _ in cases]
        assert connection.ask(request(cases[0][0].replace(b"paddings\x01", b"paddings\xa0"))).status == 422
    for reply, (_, expected) in zip(replies, cases, strict=True):
        assert msgpack.unpackb(reply.body)["tensor"]["data"] == expected.tobytes()
        assert (reply.headers.keys(), reply.headers["x-request-id"]) == (replies[0].headers.keys(), "mine")
    assert (counts() - before).tolist() == [4, 4]


def test_a_small_pad_of_a_known_kind_is_held_to_the_limit_on_bodies():
    with Server("--max-body-bytes", 1000) as server, Connection(server) as connection:
        assert [connection.ask(request(pad_case(0, size)[0])).status for size in (100, 200, 300, 2000)] == [200] * 3 + [
            413
        ]


def test_a_client_that_reads_no_replies_is_not_answered_further(server):
    def answered():
        return server.metric('padserve_requests_total{route="/v1/pad",status="200"}')

    body = msgpack.packb({"tensor": {"dtype": "uint8", "shape": [1], "data": b"\7"}, "paddings": 7000})
    with Connection(server, window=4096) as connection:
        assert {connection.ask(request(body)).status for _ in range(3)} == {200}
        before = answered()
        for _ in range(20):
            connection.send(request(body) * 50)
            time.sleep(0.02)
        assert answered() - before < 800, "the kernel's buffers hold a few hundred"


def test_a_thousand_pipelined_small_pads(server):
    body = msgpack.packb({"tensor": {"dtype": "uint8", "shape": [1], "data": b"\7"}, "paddings": 1})
    with Connection(server) as connection:
        connection.send(request(body) * 1000)
        assert {msgpack.unpackb(connection.read().body)["tensor"]["data"] for _ in range(1000)} == {b"\0\7\0"}


@pytest.fixture
def repeated(server):
    """A connection, and a request whose head the server no longer parses."""
    body, expected = pad_case(6, 100)
    with Connection(server) as connection:
        for _ in range(3):
            check(connection.ask(request(body)), expected)
        yield connection, request(body), expected


def test_a_known_head_serves_other_bodies_whole_in_pieces_or_in_a_run(repeated):
    connection = repeated[0]
    for seed, (count, cut) in enumerate([(1, 0), (1, 1), (1, 1), (1, 150), (2, 0), (2, 30), (1, 0)]):
        body, expected = pad_case(seed, 100)
        data = request(body) * count
        connection.send(data[: len(data) - cut])
        time.sleep(0.02)
        connection.send(data[len(data) - cut :])
        for _ in range(count):
            check(connection.read(), expected)


def test_a_known_request_inside_an_unfinished_head_is_no_request(repeated):
    connection, known, expected = repeated
    check(connection.ask(known + b"POST /v1/pad HTTP/1.1\r\n"), expected)
    assert connection.ask(known).status == 400


def test_nor_is_one_inside_a_body(repeated):
    connection, known, _ = repeated
    path = f"/v1/pad/raw?dtype=uint8&shape={len(known)}&paddings=1,0"
    connection.send(head(path, len(known), content_type="application/octet-stream"))
    time.sleep(0.05)
    assert connection.ask(known).body == b"\0" + known


def test_a_known_request_does_not_overtake_a_slower_one(repeated):
    connection, known, expected = repeated
    connection.send(request(msgpack.packb({"tensor": tensor_of(np.ones((1, 1), "u1")), "paddings": 3000})))
    time.sleep(0.002)
    connection.send(known)
    assert padded_array(connection.read().body).shape == (6001, 6001)
    check(connection.read(), expected)


@pytest.mark.parametrize(
    "framed", [lambda body: head() + chunked(body, 64), lambda body: b"\r\n\r\n" + request(body) + b"\r\n"]
)
def test_a_repeated_request_with_more_than_a_head_and_a_body_is_parsed_each_time(server, framed):
    with Connection(server) as connection:
        for body, expected in (pad_case(seed, 100) for seed in range(5)):
            check(connection.ask(framed(body)), expected)
