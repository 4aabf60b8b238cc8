import base64
import json
import random

import msgpack
import numpy as np
import pytest

from padserve import InvalidRequest, MalformedBody, PadError, TooLarge
from padserve.core.dtypes import DTYPES
from padserve.core.memory import as_bytes
from padserve.formats.codecs.json import JSON
from padserve.formats.codecs.json_data import PIECE_BYTES
from padserve.formats.codecs.msgpack import MSGPACK
from padserve.formats.payloads import Content
from padserve.formats.schemas.requests import PadRequest

ENCODERS = {
    "json": (JSON, lambda document: json.dumps(document).encode()),
    "indented": (JSON, lambda document: json.dumps(document, indent=1).replace("\n", "\r\n").encode("utf-8-sig")),
    "utf-16": (JSON, lambda document: json.dumps(document).encode("utf-16")),
    "msgpack": (MSGPACK, msgpack.packb),
}
each_encoding = pytest.mark.parametrize("encoding", ENCODERS)


def read(codec, body):
    tensor = PadRequest.parse(codec.decode(memoryview(body))).tensor
    found = tensor.resolve("tensor")
    return as_bytes(tensor.data.load(found)).view(found.element.numpy).reshape(found.shape)


def read_tensor(encoding, **tensor):
    codec, encode = ENCODERS[encoding]
    return read(codec, encode({"paddings": [[1, 1]], "tensor": tensor, "mode": None}))


def read_text(data, dtype="uint8"):
    return read(
        JSON, b'{"tensor": {"data" : %b, "dtype": "%b", "shape": [-1]}, "paddings": 1}' % (data, dtype.encode())
    )


@each_encoding
@pytest.mark.parametrize("shape", [(0,), (1,), (5,), (1, 1), (3, 0), (2, 1, 3), (1,) * 8, (70_000,), (3, 9000, 2)])
def test_lists_nested_or_flat(encoding, shape):
    array = np.random.default_rng(0).integers(-(2**63), 2**63, shape)
    np.testing.assert_array_equal(read_tensor(encoding, dtype="int64", data=array.tolist()), array, strict=True)
    flat = read_tensor(encoding, data=array.reshape(-1).tolist(), dtype="int64", shape=shape)
    np.testing.assert_array_equal(flat, array, strict=True)


@each_encoding
@pytest.mark.parametrize(
    "data",
    [
        [[1, 2], [3]],
        [[1], [2, 3]],
        [[1], []],
        [[], [1]],
        [1, [2]],
        [[1], 2],
        [[1, 2], [3, [4]]],
        [None],
        ["one"],
        ["1,2"],
        ["[1]"],
        [{"data": [1]}],
        [[[[[[[[[1]]]]]]]]],
        7,
        {},
    ],
    ids=str,
)
def test_what_is_no_list_of_numbers(encoding, data):
    with pytest.raises(InvalidRequest) as caught:
        read_tensor(encoding, dtype="int32", data=data)
    assert "data" in caught.value.field


@each_encoding
@pytest.mark.parametrize("shape", [[3], [2, 3], [-1, 3], [-1, -1], [4, 1], [-2, -2], [0, -1]])
def test_a_shape_that_the_data_does_not_have(encoding, shape):
    with pytest.raises(InvalidRequest, match="shape"):
        read_tensor(encoding, dtype="int32", data=[[1, 2], [3, 4]], shape=shape)


def test_json_numbers():
    values = read_text(b'[NaN, -Infinity, "Infinity", "nan", -0.0, 1e-320]', "float64")
    assert str(values.tolist()) == "[nan, -inf, inf, nan, -0.0, 1e-320]"
    assert read_text(b'["18446744073709551615", 9007199254740993.0]', "uint64").tolist() == [2**64 - 1, 2**53 + 1]
    with pytest.raises(InvalidRequest, match="past the range"):
        read_text(b"[1e999]", "float64")


def test_null_is_nan_among_floats_alone():
    assert str(read_text(b"[1, null, NaN]", "float16").tolist()) == "[1.0, nan, nan]"
    for data, dtype in ((b"[null]", "int32"), (b'["null"]', "float32")):
        with pytest.raises(InvalidRequest, match=r"element 0 .* must be a number"):
            read_text(data, dtype)


def test_a_bare_nan_changes_no_text_and_may_lie_anywhere_in_a_long_body():
    for spaces in range(PIECE_BYTES - 90, PIECE_BYTES - 60):
        text = b'{"id": "a NaN\\ud800", "inputs": {"Infinity": {"data": "NaNa"}}, "value":%b-Infinity}'
        document = JSON.decode(memoryview(text % (b" " * spaces)))
        assert (document["id"], document["value"]) == ("a NaN\ud800", -np.inf)
        assert document["inputs"]["Infinity"]["data"].as_file() == base64.b64decode("NaNa")


@each_encoding
def test_data_is_found_only_where_tensors_stand(encoding):
    codec, encode = ENCODERS[encoding]
    parameters = {"data": [1, "a"], "image": "cat"}
    document = codec.decode(memoryview(encode({"parameters": parameters, "inputs": [{"data": [1]}, 5]})))
    assert document["parameters"] == parameters
    assert document["inputs"][0]["data"].shape == (1,)


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
@pytest.mark.parametrize("data", [["a", {"b": "c"}], ["a", ["b"]], [["a"], "b"], ["a", 1]], ids=str)
def test_what_is_no_list_of_byte_strings(encoding, data):
    codec, encode = ENCODERS[encoding]
    with pytest.raises(InvalidRequest, match="must be a list"):
        codec.decode(memoryview(encode({"tensor": {"data": data}})))["tensor"]["data"].strings()


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
def test_tensors_and_the_rest_of_a_body_are_limited_before_they_are_parsed(encoding):
    codec, encode = ENCODERS[encoding]
    for document, words in [({"tensors": [{}] * 4097}, "4096"), ({"id": "a" * (4 << 20)}, "apart from")]:
        with pytest.raises(TooLarge, match=words):
            codec.decode(memoryview(encode(document)))


def test_a_msgpack_map_has_64_keys_at_most_and_they_are_text():
    MSGPACK.decode(memoryview(msgpack.packb(dict.fromkeys(map(str, range(64))))))
    with pytest.raises(TooLarge, match="64"):
        MSGPACK.decode(memoryview(msgpack.packb(dict.fromkeys(map(str, range(65))))))
    with pytest.raises(MalformedBody, match="text keys"):
        MSGPACK.decode(memoryview(msgpack.packb({b"tensor": {}})))


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=lambda dtype: dtype.name)
def test_any_bits_are_written_in_json_as_their_exact_value(dtype):
    data = memoryview(random.Random(0).randbytes(1601))[1:]  # It is not aligned.
    with np.errstate(invalid="ignore"):
        expected = np.frombuffer(data, dtype.part.numpy).astype(float if dtype.part.is_float else dtype.numpy)
    written = json.loads(b"".join(JSON.encode_content(Content(data, dtype, True))))
    assert "None" not in str(written)
    np.testing.assert_array_equal(np.array(written, expected.dtype).ravel(), expected)


@pytest.mark.parametrize("size", [0, 1, 2, 3, 400_001])
def test_base64_as_tools_write_it(size):
    data = random.Random(0).randbytes(size)
    plain = base64.b64encode(data)
    spellings = [
        plain,
        base64.encodebytes(data).replace(b"/", b"\\/"),
        base64.urlsafe_b64encode(data).rstrip(b"="),
        base64.encodebytes(data).replace(b"\n", b"\\r\\n"),
        plain.replace(b"/", b"\\/").replace(b"+", b"\\u002B").replace(b"=", b"\\u003d"),
    ]
    assert [read_text(b'"%b"' % text).tobytes() for text in spellings] == [data] * 5


@pytest.mark.parametrize("text", [b"A", b"AA=A", b"AA==AAAA", b"!!!!", b"\\u00e9AAA", b"data:;base64,AAAA"])
def test_what_is_no_base64(text):
    with pytest.raises(InvalidRequest, match="base64"):
        read_text(b'"%b"' % text)


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
def test_a_body_cut_anywhere_or_followed_by_more(encoding):
    codec, encode = ENCODERS[encoding]
    body = encode({"tensor": {"data": [[1, 300], [3, 4]], "dtype": "int16"}, "paddings": [[1, 1]]})
    for broken in [*(body[:end] for end in range(len(body))), body + b"1"]:
        with pytest.raises(MalformedBody):
            read(codec, broken)


def test_msgpack_bytes_are_not_copied():
    body = bytearray(msgpack.packb({"tensor": {"data": b"abcd", "dtype": "uint8", "shape": [4]}, "paddings": 1}))
    array = read(MSGPACK, body)
    body[body.index(b"abcd")] = 0
    assert array.tobytes() == b"\0bcd"


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
def test_four_million_elements_and_no_more(encoding):
    codec, encode = ENCODERS[encoding]
    codec.decode(memoryview(encode({"tensor": {"data": [0] * 4_000_000}})))
    with pytest.raises(TooLarge):
        codec.decode(memoryview(encode({"tensors": [{"data": [0] * 4_000_000}, {"data": [0]}]})))


@pytest.mark.parametrize("encoding", ["json", "msgpack"])
def test_mutated_bodies_read_as_the_library_reads_them_or_are_refused(encoding):
    codec, encode = ENCODERS[encoding]
    body, generator = (
        encode({"tensor": {"data": [[1, 300], [3, 4]], "dtype": "int16"}, "paddings": 1}),
        random.Random(0),
    )
    accepted = 0
    for _ in range(6000):
        mutated = bytearray(body)
        at = generator.randrange(len(body))
        mutated[at : at + generator.randrange(3)] = generator.choices(body + b"\xdd\xc6\xff", k=generator.randrange(3))
        try:
            array = read(codec, mutated)
        except PadError:
            continue
        accepted += 1
        data = (json.loads if codec is JSON else msgpack.unpackb)(mutated)["tensor"]["data"]
        np.testing.assert_array_equal(array, np.array(data, np.int16), strict=True)
    assert accepted > 500
