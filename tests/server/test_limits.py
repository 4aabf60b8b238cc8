"""Each limit gives its 4xx from a server whose memory is capped far below what the request asks for."""

import gzip
import json
import zlib

import msgpack
import pytest

from padserve.formats.compression import zstd
from tests.support.needs import need_program
from tests.support.server import MSGPACK, Server
from tests.support.wire import Connection, chunked, head

LIMIT = 32 << 20
ONE = {"dtype": "uint8", "shape": [1], "data": [1]}
DECODING = [
    "/v1/pad",
    "/v1/plan",
    "/v1/collate",
    "/v1/padding-calculator",
    "/v1/padding-calculator/conv",
    "/v1/benchmark",
]
POSTS = [*DECODING, "/v1/pad/raw", "/v1/inspect", "/v2/models/pad/infer"]


@pytest.fixture(scope="module")
def capped():
    with Server("--max-body-bytes", "32MiB", prefix=[need_program("prlimit"), f"--data={700 << 20}"]) as server:
        before = server.rss
        yield server
        assert server.peak_rss - before < 200 << 20
        assert "Traceback" not in server.log


@pytest.mark.parametrize("path", POSTS)
def test_a_body_past_the_limit(capped, path):
    body = bytes(LIMIT + 1)
    for data in (head(path, 2**62), head(path, len(body)) + body, head(path) + chunked(body + body, 1 << 20)):
        with Connection(capped) as connection:
            assert json.loads(connection.ask(data).body)["code"] == "too_large"


@pytest.mark.parametrize(
    ("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)]
)
def test_a_body_that_expands_past_the_limit(capped, name, pack):
    bomb = pack(bytes(LIMIT + 1)) * (1 if name == "deflate" else 100)
    for path in POSTS:
        assert capped.http.post(path, content=bomb, headers={"content-encoding": name}).status_code == 413


HUGE = b"\xdd\xff\xff\xff\xff"
MSGPACK_BODIES = {
    "an array that lies": b"\x81\xa8paddings" + HUGE,
    "arrays that lie, nested": b"\x81\xa8paddings" + b"\xdd\x00\x01\xff\xff" * 1000 + bytes(200_000),
    "data that lies": b"\x81\xa6tensor\x81\xa4data" + HUGE,
    "bytes that lie": b"\x81\xa6tensor\x81\xa4data\xc6\xff\xff\xff\xff",
    "a map that lies": b"\xdf\xff\xff\xff\xff",
    "deep nesting": b"\x91" * 5_000_000,
    "deep data": b"\x81\xa6tensor\x81\xa4data" + b"\x91" * 5_000_000,
    "millions of lists": b"\x81\xa8paddings\xdd\x01\x00\x00\x00" + b"\x90" * 2**24,
    "millions of lists in data": b"\x81\xa6tensor\x81\xa4data\x92\x01\xdd\x01\x00\x00\x00" + b"\x90" * 2**24,
    "millions of tensors": b"\x81\xa7tensors\xdd\x01\x00\x00\x00" + b"\x80" * 2**24,
    "millions of keys": b"\xdf\x00\x40\x00\x00" + b"\xa1a\x01" * 2**22,
}
JSON_BODIES = {
    "deep nesting": b"[" * 200_000,
    "deep maps": b'{"a":' * 50_000,
    "deep data": b'{"tensor":{"data":' + b"[" * 5_000_000 + b"]" * 5_000_000 + b"}}",
    "millions of amounts": b'{"paddings":[' + b"0," * 5_000_000 + b"0]}",
    "millions of lists": b'{"shape":[' + b"[]," * 1_000_000 + b"0]}",
    "millions of numbers": b'{"tensor":{"data":[' + b"0," * 15_000_000 + b"0]}}",
    "millions of maps in data": b'{"tensor":{"data":[' + b"{}," * 9_000_000 + b"0]}}",
    "many tensors": b'{"tensors":[' + b'{"data":[]},' * 2_000_000 + b"0]}",
    "a long number": b'{"paddings":' + b"9" * 3_000_000 + b"}",
}


@pytest.mark.parametrize("name", MSGPACK_BODIES)
def test_hostile_msgpack(capped, name):
    for path in DECODING:
        assert capped.http.post(path, content=MSGPACK_BODIES[name], headers=MSGPACK).status_code in (400, 413, 422)


@pytest.mark.parametrize("name", JSON_BODIES)
def test_hostile_json(capped, name):
    for path in [*DECODING, POSTS[-1]]:
        assert capped.http.post(path, content=JSON_BODIES[name]).status_code in (400, 413, 422)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/pad", {"tensor": ONE, "paddings": 10**11}),
        ("/v1/pad", {"tensor": ONE, "paddings": 2**64 - 1}),
        ("/v1/pad", {"tensor": ONE, "paddings": [-(2**63), 2**63], "dialect": "torch", "mode": "edge"}),
        ("/v1/pad", {"tensor": ONE, "layers": [{"paddings": [-(2**63), 2**63]}] * 2}),
        ("/v1/pad", {"tensor": ONE | {"shape": [1] * 4}, "paddings": [0, 2**16 - 1]}),
        ("/v1/pad", {"tensor": ONE, "layers": [{"paddings": 10**11}, {"paddings": -(10**11)}]}),
        ("/v1/pad", {"tensor": ONE, "layers": [{"paddings": 0}] * 17}),
        ("/v1/pad", {"tensor": ONE, "paddings": 2_000_000}),
        ("/v1/plan", {"tensor": {"dtype": "int64", "shape": [2**40] * 8}, "paddings": 0}),
        ("/v1/collate", {"tensors": [ONE] * 4097}),
        ("/v1/collate", {"tensors": [ONE], "fit": {"multiple": 2**63}}),
        (
            "/v1/collate",
            {"tensors": [ONE | {"shape": [1, 0], "data": []}], "fit": {"shape": 2**40}, "axes": [0], "mask": True},
        ),
        ("/v1/benchmark", {"shape": [10**6, 10**6]}),
        ("/v1/pad/raw?dtype=uint8&shape=-1&paddings=99999999999", {}),
    ],
)
def test_sizes_and_counts(capped, path, body):
    assert capped.http.post(path, json=body).json()["code"] == "too_large"
    assert capped.http.post(path, content=msgpack.packb(body), headers=MSGPACK).status_code == 413


def test_a_huge_shape_with_nothing_in_it(capped):
    tensor = {"dtype": "uint8", "shape": [2**50, 0], "data": []}
    for backend in ("cpu", "reference"):
        request = {"tensor": tensor, "paddings": 1, "axes": [0], "mode": "edge", "backend": backend}
        assert capped.http.post("/v1/pad", json=request).json()["tensor"]["shape"] == [2**50 + 2, 0]
